//! What a result says of the variance over seeds, of concurrent jobs, of single flows, and of the fabric's counters.

use super::paragraph;
use super::table::{Table, figure};
use crate::base::units::{Bytes, trimmed};
use crate::sim::engine::packet::{Counters, PortCounters};
use crate::sim::predict::{FlapCost, FlowTime, Prediction, Sharing, Spread};

/// The table shows this many ports; the JSON has them all.
const PORTS_SHOWN: usize = 20;

/// Empty if there is nothing to say.
pub(super) fn details(row: &Prediction) -> String {
    let lead = |what: &str| format!("  {what} at {}: ", Bytes(row.size_bytes));
    let mut text = String::new();
    if let Some(spread) = row.spread.as_ref().filter(|spread| spread.min_gbs < spread.max_gbs) {
        text += &paragraph(&variance_over_seeds(spread), &lead("Seeds"));
    }
    if let Some(sharing) = &row.sharing {
        text += &paragraph(&slowdown(sharing), &lead("Slowdown"));
    }
    if let Some(finishes) = row.flows.as_deref().and_then(finishes) {
        text += &paragraph(&finishes, &lead("Flows"));
    }
    if let Some(flaps) = &row.flaps {
        text += &paragraph(&cost_of_flaps(flaps), &lead("Flaps"));
    }
    if let Some(counters) = &row.counters {
        text += &paragraph(&totals(counters), &lead("Counters"));
    }
    text.extend(row.ports.as_deref().map(ports));
    if text.is_empty() { text } else { text + "\n" }
}

fn variance_over_seeds(Spread { seeds, min_gbs, median_gbs, max_gbs }: &Spread) -> String {
    format!(
        "busbw {} to {} over {seeds} seeds, median {}",
        figure(*min_gbs),
        figure(*max_gbs),
        figure(*median_gbs)
    )
}

fn slowdown(Sharing { alone_us, slowdown, repeats }: &Sharing) -> String {
    let mut text =
        format!("it takes {slowdown:.2} times the {} us that it takes alone", figure(*alone_us));
    if *repeats > 1 {
        text += &format!(", on average over {repeats} repeats");
    }
    text
}

fn cost_of_flaps(flaps: &FlapCost) -> String {
    let mut text = format!(
        "{} a day cost {} ms each, which is {}% of the throughput",
        trimmed(flaps.per_day, 2),
        figure(flaps.lost_us_each / 1e3),
        trimmed(flaps.throughput_lost_percent, 4)
    );
    if flaps.failures_per_day > 0.0 {
        let failures = trimmed(flaps.failures_per_day, 2);
        text += &format!("; {failures} a day end the job, and its restarts are not counted");
    }
    text
}

fn finishes(flows: &[FlowTime]) -> Option<String> {
    let mut times: Vec<f64> = flows.iter().map(|flow| flow.finish_us).collect();
    times.sort_by(f64::total_cmp);
    let [first, median, last] =
        [*times.first()?, times[times.len() / 2], times[times.len() - 1]].map(figure);
    Some(format!("{} finish from {first} to {last} us, median {median}", flows.len()))
}

fn totals(counters: &Counters) -> String {
    let Counters {
        packet_hops,
        drops,
        pause_frames,
        pause_us,
        xmit_wait_us,
        ecn_marks,
        cnps,
        retransmits,
        timeouts,
        ..
    } = counters;
    let mut text = format!(
        "packet hops {packet_hops}, longest queue {}, transmit wait {xmit_wait_us:.0} us, pause frames {pause_frames} \
         ({pause_us:.0} us), ECN marks {ecn_marks}, CNPs {cnps}, drops {drops}, retransmits {retransmits}, time-outs {timeouts}",
        Bytes(counters.max_queue_bytes)
    );
    let Counters { acks, naks, trims, grants, link_retries, .. } = counters;
    let others = [
        ("ACKs", acks),
        ("NAKs", naks),
        ("trims", trims),
        ("grants", grants),
        ("link retries", link_retries),
    ];
    for (name, count) in others.into_iter().filter(|own| *own.1 > 0) {
        text += &format!(", {name} {count}");
    }
    text
}

/// The most troubled ports first.
fn ports(ports: &[PortCounters]) -> String {
    let mut ports: Vec<&PortCounters> = ports.iter().collect();
    ports.sort_by_key(|port| {
        std::cmp::Reverse((
            port.port_xmit_discards,
            port.port_xmit_wait,
            port.max_queue_bytes,
            port.xmit_bytes,
        ))
    });
    let mut table = Table::new(&[
        "port",
        ">sent",
        ">max queue",
        ">port_xmit_wait",
        ">pause us",
        ">marks",
        ">CNPs",
        ">drops",
    ]);
    for port in ports.iter().take(PORTS_SHOWN) {
        table.row([
            port.name.clone(),
            Bytes(port.xmit_bytes).to_string(),
            Bytes(port.max_queue_bytes).to_string(),
            port.port_xmit_wait.to_string(),
            format!("{:.0}", port.rx_pause_duration_us),
            port.ecn_marks.to_string(),
            port.rp_cnp_handled.to_string(),
            port.port_xmit_discards.to_string(),
        ]);
    }
    let more = ports.len().checked_sub(PORTS_SHOWN).filter(|&more| more > 0);
    table.render("  ")
        + &more.map_or(String::new(), |more| format!("  and {more} more ports, in the JSON\n"))
}
