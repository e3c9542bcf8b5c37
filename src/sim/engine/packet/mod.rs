//! The packet engine. Hosts run slice by slice as in the slice engine; everything between two NICs
//! is packets, with their headers, queues, flow control, congestion control and recovery.

mod admission;
mod audit;
mod congestion;
mod connection;
mod counters;
mod entropy;
mod event;
mod fast_forward;
mod forward;
mod lane;
mod network;
mod nic;
mod nics;
mod partitions;
mod port;
mod prefetch;
mod receiver;
mod rules;
mod run;
mod scheduler;
mod sender;
mod sharp;
mod store;
mod wheel;

pub use counters::{Counters, History, PortCounters, Series};
pub use network::Network;

use super::slice::SliceEngine;
use super::{Arrivals, GaveUp, TransferEngine, Usage};
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::base::units::Picos;
use crate::model::routing::{Headroom, Router};
use crate::sim::bind::{Binder, Holds};
use crate::sim::schedule::{Handle, Schedule, Transfer, Via, Work};
use fast_forward::FastForward;
use nics::PacketNics;

#[derive(Clone, Copy, Default)]
pub struct PacketSettings<'a> {
    pub ports: bool,
    pub history: Option<Picos>,
    /// Is told how many more bytes have been sent.
    pub progress: Option<&'a dyn Progress>,
    /// With none, the network is one partition, as it must be to fast-forward.
    pub nics_in_a_partition: Option<usize>,
    /// No send waits for a delivery.
    pub is_one_way: bool,
    /// Slices take turns at a host's links, and do not share them.
    pub takes_turns: bool,
    pub fast_forward: bool,
}

/// What only a packet run can tell.
#[derive(Clone, Debug)]
pub struct PacketReport {
    pub counters: Counters,
    pub ports: Option<Vec<PortCounters>>,
    pub history: Option<History>,
    pub notes: Vec<String>,
    /// By job.
    pub holds: Vec<Holds>,
}

/// The bytes that a schedule hands to NICs.
pub fn network_bytes(schedule: &Schedule, ranks: usize) -> f64 {
    let on_wire = |send: &Transfer| send.bytes.as_f64() * send.copy.protocol.wire_ratio();
    schedule.total(ranks, |send| {
        if matches!(send.via, Via::Net(_) | Via::Sharp(_)) { on_wire(send) } else { 0.0 }
    })
}

pub struct PacketEngine<'a> {
    binder: &'a Binder<'a>,
    hosts: SliceEngine<'a, Binder<'a>, PacketNics<'a>>,
    fast_forward: FastForward,
    /// The run must be made again in one partition, to be accounted for.
    pub needs_whole: bool,
}

impl<'a> PacketEngine<'a> {
    /// `router` is the site's, or the same in trains.
    pub fn new(
        binder: &'a Binder,
        router: &'a Router,
        settings: PacketSettings<'a>,
    ) -> Result<Self> {
        let nics = PacketNics::new(
            Network::new(router, settings.history)?,
            &binder.site.router.trees,
            settings,
        );
        let hosts = SliceEngine::with_transport(binder, nics, settings.takes_turns);
        Ok(Self { binder, hosts, fast_forward: FastForward::default(), needs_whole: false })
    }

    /// Of a run that is over, and that ended at `end`.
    pub fn report(self, end: Picos) -> PacketReport {
        let PacketNics { mut partitions, settings, .. } = self.hosts.transport;
        let mut network = partitions.all.swap_remove(0);
        network.notes.extend(network.failure());
        let skipped_percent =
            100.0 * self.fast_forward.skipped.as_f64() / end.max(Picos(1)).as_f64();
        if settings.fast_forward {
            network.notes.push(match skipped_percent {
                0.0 => "fast-forward found no steady period, so every packet was run".into(),
                _ => format!("fast-forward skipped {skipped_percent:.1}% of the time, for which the counters are extrapolated"),
            });
        }
        if network.overflows > 0 {
            let cause = match Headroom::of(network.router).shortfall() {
                Some(_) => "the headroom does not fit the switch",
                None => "`fabric.headroom` is too small",
            };
            network
                .notes
                .push(format!("PFC dropped {} packets, because {cause}", network.overflows));
        }
        PacketReport {
            history: network.history(end),
            ports: settings.ports.then(|| network.port_counters()),
            counters: Counters { skipped_percent, ..network.totals() },
            holds: network.holds(),
            notes: network.notes,
        }
    }
}

impl<'a> TransferEngine<'a> for PacketEngine<'a> {
    fn advance(&mut self, limit: Option<Picos>, arrivals: &mut Arrivals) -> Result<Option<Picos>> {
        // The hosts' clock is behind the caller's by what has been skipped.
        if self.hosts.transport.settings.fast_forward {
            self.fast_forward.watch(
                &mut self.hosts,
                limit.unwrap_or(Picos::NEVER).since(self.fast_forward.skipped),
            );
        }
        let skipped = self.fast_forward.skipped;
        let handled = self.hosts.advance(limit.map(|limit| limit.since(skipped)), arrivals)?;
        arrivals.iter_mut().for_each(|arrival| arrival.0 += skipped);
        if handled.is_none() {
            self.hosts.transport.report_progress();
            let partitions = &mut self.hosts.transport.partitions;
            self.needs_whole = partitions.needs_whole();
            partitions.merge();
            partitions.all[0].audit()?;
            self.fast_forward.add_counts(&mut partitions.all[0]);
        }
        Ok(handled.map(|time| time + skipped))
    }

    fn change_hardware(&mut self, now: Picos) -> Result<()> {
        self.hosts.change_hardware(now)
    }

    fn start(&mut self, now: Picos, ready: &mut Vec<(Handle, Work<'a>)>) -> Result<()> {
        self.hosts.start(now, ready)
    }

    fn gave_up(&self) -> Option<GaveUp> {
        Some(GaveUp {
            time: self.hosts.transport.partitions.all[0].gave_up?.0 + self.fast_forward.skipped,
            pair: None,
        })
    }

    fn finish(&mut self, span: Picos) -> Result<Vec<Usage>> {
        let mut usage = self.hosts.finish(span)?;
        let network = &self.hosts.transport.partitions.all[0];
        // Copies that are still on their way at the end are no part of the call, and skipped bytes are an estimate.
        let may_overrun = network.has_resent || self.fast_forward.skipped > Picos::ZERO;
        let payload_share = network.spec.mtu.as_f64() / network.spec.packet().as_f64();
        for (link, port) in network.links() {
            let designed = network.fabric.graph[link].rate;
            let fastest = (0..network.fabric.epochs.len())
                .filter_map(|epoch| network.fabric.rate(link, epoch));
            let rate = fastest.max_by(|a, b| a.gbs().total_cmp(&b.gbs())).unwrap_or(designed);
            let cost = self.binder.cable_cost(link, rate);
            let sent = port.data_bytes.as_f64();
            let sent = if may_overrun { sent.min(span.as_f64() / cost.0) } else { sent };
            usage[self.binder.resources.of_cable(link).index()] =
                Usage { payload_bytes: sent * payload_share, busy: cost.of(sent) };
        }
        Ok(usage)
    }
}
