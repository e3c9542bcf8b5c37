//! Names credits, a window, congestion control or resends as a call's bottleneck, where one of them is.

use petgraph::graph::EdgeIndex;

use super::explain::BUSY_ENOUGH;
use super::{Bottleneck, BottleneckKind};
use crate::base::units::{Bytes, Picos, trimmed};
use crate::model::scenario::Case;
use crate::sim::bind::{Hold, Holds, Resource};
use crate::sim::site::Site;

/// A transport always holds its senders back at a link that is as busy as this, and is not to blame.
const FULL: f64 = 0.85;

/// `busiest` is a resource, and the part of the call for which it is busy.
pub fn find(
    case: &Case,
    site: &Site,
    busiest: Option<(Resource, f64)>,
    holds: Holds,
    time: Picos,
) -> Option<Bottleneck> {
    let (resource, busy) = busiest?;
    let spec = &case.setup.fabric;
    let [waited, round_trip] = holds.library_window;
    let share = |hold: Hold| holds.share(hold, time.into());
    let control = spec.transport.congestion.as_ref().map_or("none", |own| &own.name);
    let window = spec.send_window().unwrap_or_default();
    // Of equals the last is taken, since a stall for resends fills every window too.
    let limits = [
        (
            BottleneckKind::Window,
            (waited.0 / time.as_f64()).min(1.0),
            format!(
                "the library's buffer for each channel, over a round trip of {} us",
                trimmed(round_trip.0 / 1e6, 0)
            ),
        ),
        (
            BottleneckKind::Window,
            share(Hold::Window),
            format!("the {window} packets that a queue pair keeps unacknowledged"),
        ),
        (
            BottleneckKind::CongestionControl,
            share(Hold::CongestionControl),
            format!("{control} slows the senders"),
        ),
        (
            BottleneckKind::Resends,
            share(Hold::Resends),
            "senders wait to send lost packets again".into(),
        ),
    ];
    let is_stalled = share(Hold::Resends) >= BUSY_ENOUGH;
    let candidates =
        limits.into_iter().filter(|own| !is_stalled || own.0 == BottleneckKind::Resends);
    let (kind, utilization, name) = candidates.max_by(|a, b| a.1.total_cmp(&b.1))?;
    // Senders that a call leaves idle for much of the time are held for only the rest.
    if busy < FULL
        && utilization >= BUSY_ENOUGH.min(1.0 - busy)
        && utilization >= busy.min(1.0 - busy)
    {
        return Some(Bottleneck { kind: kind.into(), name, utilization });
    }
    if let Some(retries) = link_retries(site, resource, busy) {
        return Some(retries);
    }
    let name = short_of_credits(site, resource).filter(|_| busy >= BUSY_ENOUGH)?;
    Some(Bottleneck { kind: BottleneckKind::Credits.into(), name, utilization: busy.min(1.0) })
}

/// Of the busiest link; or, if nothing is full, of the noisiest, since packets count no retry as load.
fn link_retries(site: &Site, busiest: Resource, busy: f64) -> Option<Bottleneck> {
    let fabric = &site.cluster.fabric;
    let retrying = |link: EdgeIndex| 1.0 - 1.0 / site.router.slowdown_by_retries(link, 0);
    let noisy =
        fabric.epochs[0].bit_error_rates.keys().copied().chain(fabric.graph.edge_indices().take(1));
    let link = match busiest {
        _ if busy < FULL => noisy.max_by(|&a, &b| retrying(a).total_cmp(&retrying(b)))?,
        Resource::Cable(link) => link,
        _ => return None,
    };
    (retrying(link) > 1.0 - FULL).then(|| Bottleneck {
        kind: BottleneckKind::Resends.into(),
        name: format!("{} sends damaged packets again", fabric.link_name(link)),
        utilization: retrying(link),
    })
}

fn short_of_credits(site: &Site, resource: Resource) -> Option<String> {
    let fabric = &site.cluster.fabric;
    let link = match resource {
        Resource::OfNode(..) => return None,
        Resource::Cable(link) => link,
        Resource::Pool(pool) | Resource::PoolShare(pool) => fabric.pods[pool.pod].first_uplink,
    };
    let cable = fabric.graph[link];
    let allowed = cable.rate.scaled(site.router.share_that_credits_allow(link));
    let needed = cable.rate.gbs() / allowed.gbs() * site.router.credit(link).as_f64();
    (allowed < fabric.rate(link, 0)?).then(|| {
        format!(
            "{} has {} of credits, and needs {} to fill its {} us of cable",
            fabric.link_name(link),
            site.router.credit(link),
            Bytes(needed as u64),
            trimmed(cable.delay.micros(), 2)
        )
    })
}
