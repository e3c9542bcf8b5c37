//! SHARP, against its two papers.

use super::*;

const SHARP: &str = "node = { gpu = 'h100-sxm', gpus = 1 }\nrails = { count = 1, rate = 'HDR' }\n\
                     fabric = { sharp = true, switch = 'quantum', switch_ports = 40 }\n[[case]]\nalgorithm = 'CollNetChain'";

#[test]
fn streaming_runs_near_the_links_rate_on_any_number_of_hosts() {
    let algbw = |hosts: usize| {
        by_packets(SHARP, &format!("case.nodes={hosts} case.size=256M"), 0).algbw_gbs
    };
    let [two, eight, sixty_four] = [2, 8, 64].map(algbw);
    gate(
        "14",
        "algbw on 64 hosts, % of the link's rate",
        "about 95",
        100.0 * sixty_four / 25.0,
        90.0..=99.4,
    );
    gate_near("14", "64 hosts over 8", 1.0, sixty_four / eight, 0.03);
    let ideal_ring = |hosts: f64| 25.0 * 4096.0 / 4122.0 * hosts / (2.0 * (hosts - 1.0));
    gate_near(
        "14",
        "Gain over an ideal ring on 64 hosts",
        0.95 * 2.0 * 63.0 / 64.0,
        sixty_four / ideal_ring(64.0),
        0.05,
    );
    gate_near("14", "On 2 hosts", 0.95, two / ideal_ring(2.0), 0.05);
}

#[test]
fn small_messages_take_the_low_latency_tree() {
    // The paper timed MPI on CPUs, and this is NCCL on GPUs, so only the gains can be compared.
    let hosts = "rails.rate=EDR fabric.switch=switch-ib-2 fabric.switch_ports=36 case.nodes=128";
    for (size, published) in [(8, 2.12), (4096, 3.24)] {
        let time = |algorithm: &str| {
            by_flows(SHARP, &format!("{hosts} case.size={size} case.algorithm={algorithm}"), 0)
                .time_us
        };
        advisory(
            "15",
            &format!("Gain at {size} B on 128 hosts (MPI there, NCCL here)"),
            published,
            time("tree") / time("collnetchain"),
        );
    }
}
