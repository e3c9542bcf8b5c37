//! What the transport costs a fluid flow: its window over the round trip, its losses, and its outages.

use petgraph::graph::EdgeIndex;

use super::{Binder, Hold, Path};
use crate::base::units::{ByteCost, Delay, Picos};
use crate::model::routing::{QueuePair, RetryTimer};
use crate::model::scenario::{PathChoice, Recovery, Routing};
use crate::sim::schedule::Transfer;

/// A transfer has lost packets to a dead link, and stands still until it sends them again.
#[derive(Clone, Copy, Debug)]
pub struct Stall {
    /// From when a packet that is sent again gets through.
    pub recovers_at: Picos,
    pub timer: RetryTimer,
    pub pair: QueuePair,
}

impl Stall {
    /// When a transfer that is sending at `now` goes on; or else, as an error, when it gives up.
    pub fn ends(self, now: Picos) -> Result<Picos, Picos> {
        if now >= self.recovers_at {
            return Ok(now);
        }
        let wait = self.timer.first_after(self.recovers_at - now);
        wait.map(|wait| now + wait).ok_or(now + self.timer.patience)
    }
}

/// A queue pair's way, summed up.
#[derive(Clone, Copy, Default)]
pub struct Crossing {
    /// Of a packet's first bit.
    pub flight: Delay,
    /// What sending a full packet on each link adds to that.
    pub sending: Delay,
    /// The chance that a bit is damaged on some link.
    pub bit_error_rate: f64,
}

impl Binder<'_> {
    /// Adds a link that `part` of the packets take.
    pub(super) fn cross(&self, crossing: &mut Crossing, link: EdgeIndex, part: f64, epoch: usize) {
        let spec = &self.site.setup.fabric;
        let fabric = &self.site.cluster.fabric;
        crossing.flight += Delay::from(fabric.flight(link)) * part;
        crossing.sending += fabric.graph[link].rate.byte_cost().of(spec.packet().as_f64()) * part;
        if self.has_bit_errors && !spec.transport.has_link_retry {
            crossing.bit_error_rate +=
                part * fabric.bit_error_rate(link, epoch, spec.transport.bit_error_rate);
        }
    }

    fn timer(&self, crossing: Crossing) -> RetryTimer {
        let router = &self.site.router;
        router.retry_timer(router.longest_round_trip(&[]).max((crossing.flight * 2.0).rounded()))
    }

    /// Gives a path the stall of this queue pair, if it is the longer. Returns the share of its
    /// packets that go on being lost.
    pub(super) fn add_stall(
        &self,
        pair: QueuePair,
        crossing: Crossing,
        epoch: usize,
        path: &mut Path,
    ) -> f64 {
        let router = &self.site.router;
        let spec = &router.spec;
        let outage = router.outage(pair, epoch);
        // On one path, the packets that follow a lost one show the gap at once.
        let waits_for_timer = spec.reorders() || spec.transport.recovery == Recovery::Uet;
        let recovers_at = match outage.is_total() {
            true => outage.ends,
            false if outage.has_just_struck && waits_for_timer => {
                router.fabric.epochs[epoch].from + spec.transport.notice.max(Picos(1))
            }
            false => Picos::ZERO,
        };
        if recovers_at > path.stall.map_or(Picos::ZERO, |stall| stall.recovers_at) {
            path.stall = Some(Stall { recovers_at, timer: self.timer(crossing), pair });
        }
        let avoids_bad_paths = spec.routing == Routing::Spray
            && !matches!(spec.transport.path_choice, PathChoice::Random | PathChoice::Oblivious);
        if outage.is_total() || avoids_bad_paths { 0.0 } else { outage.lost_share }
    }

    /// The least time for each byte of payload that the queue pairs of a transfer allow, and why.
    pub(super) fn limit_of_transport(
        &self,
        transfer: &Transfer,
        queue_pairs: usize,
        crossing: Crossing,
        lost_share: f64,
    ) -> Option<(ByteCost, Hold)> {
        let spec = &self.site.setup.fabric;
        let transport = &spec.transport;
        let payload = spec.mtu.as_f64() / transfer.copy.protocol.wire_ratio();
        let ports = if spec.spans_planes() { spec.planes } else { 1 };
        let sending = spec.port_rate.scaled(ports as f64).byte_cost().of(spec.packet().as_f64());
        let round_trip = crossing.flight * 2.0 + crossing.sending;
        let per_byte = |each_packet: Delay| each_packet.per(payload * queue_pairs as f64);
        let packets = (transfer.bytes.as_f64() / payload / queue_pairs as f64).ceil();
        let window = spec.send_window().map_or(f64::INFINITY, f64::from);
        let damaged =
            -(8.0 * spec.packet().as_f64() * (-crossing.bit_error_rate.min(1.0)).ln_1p()).exp_m1();
        let loss = 1.0 - (1.0 - transport.loss) * (1.0 - damaged) * (1.0 - lost_share);
        if loss == 0.0 {
            // The last window is sent, and waits for nothing.
            let waits = (packets / window).ceil() - 1.0;
            let each_packet = (round_trip * waits + sending * (packets - waits * window)) / packets;
            return (waits > 0.0 && round_trip > sending * window)
                .then(|| (per_byte(each_packet), Hold::Window));
        }
        // A hole holds up all that the library or the NIC has in flight behind it.
        let in_slices = (f64::from(transfer.window) / f64::from(transfer.slices)).min(1.0);
        let burst = (packets * in_slices).ceil().min(window);
        let timeout = Delay::from(self.timer(crossing).first);
        let each_packet = if spec.reorders() || transport.recovery == Recovery::Uet {
            let rounds: f64 = (1..=transport.retries.max(64) as i32)
                .map(|round| 1.0 - (1.0 - loss.powi(round)).powf(burst))
                .sum();
            (sending * burst).max(round_trip) / burst + timeout * (rounds / burst)
        } else {
            // A NAK finds all but a burst's last packet, and one that is lost again.
            let wasted = if transport.recovery == Recovery::GoBackN { round_trip } else { sending };
            sending + (wasted + timeout * (loss + 1.0 / burst)) * (loss / (1.0 - loss).max(1e-9))
        };
        Some((per_byte(each_packet), Hold::Resends))
    }
}
