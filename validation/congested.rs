//! Seeded scenarios in which the fabric is the bottleneck, on which the flow engine is held to the packet engine.

use std::time::Instant;

use railcast::{Engine, Options, Prediction, Scenario};

pub const DESIGNS: [&str; 5] = ["infiniband", "roce", "spectrum-x", "ultra-ethernet", "mrc"];
pub const TROUBLES: [&str; 8] = [
    "oversubscription",
    "tenants",
    "a background job",
    "ECMP",
    "a slow link",
    "a long link",
    "dead links",
    "a flap",
];

pub struct Congested {
    pub design: &'static str,
    pub trouble: &'static str,
    pub text: String,
}

struct Dice(u64);

impl Dice {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        choices[((self.0 >> 33) ^ (self.0 >> 47)) as usize % choices.len()]
    }
}

/// Each run of 40 numbers has every design with every trouble. A NIC sends 48 to 200 MiB.
pub fn scenario(number: usize) -> Congested {
    let mut dice = Dice((number as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let design = DESIGNS[number % DESIGNS.len()];
    let trouble = TROUBLES[number / DESIGNS.len() % TROUBLES.len()];
    let (gpus, nodes, downlinks) =
        dice.pick(&[(1, 16, 8), (1, 16, 4), (1, 32, 8), (4, 8, 8), (8, 4, 16), (8, 4, 8)]);
    let ratio = match trouble {
        "oversubscription" => dice.pick(&[2, 4]),
        "tenants" | "a background job" => dice.pick(&[2, 2, 4]),
        _ => dice.pick(&[1, 1, 2]),
    };
    let uplinks: usize = (downlinks / ratio).max(2);
    let mut fabric = format!(
        "design = '{design}'\nnodes = {nodes}\ntopology = 'tor'\ntiers = 2\nleaf_downlinks = {downlinks}\nleaf_uplinks = {uplinks}\nspines = {}\n",
        dice.pick(&[uplinks, uplinks.min(4), 2])
    );
    let mut faults = String::new();
    let link = "[[fault]]\nkind = 'link-down'\nfrom = 'leaf1'\nto = 'spine1'\n";
    match trouble {
        "ECMP" => fabric += "routing = 'ecmp'\n",
        "a slow link" => {
            let rates = if design == "mrc" { ["25G", "50G"] } else { ["100G", "200G"] };
            faults = format!("{link}rate = '{}'\n", dice.pick(&rates));
        }
        "a long link" => {
            let distance = dice.pick(&["1km", "2km", "10km", "40km"]);
            // A switch has no room for PFC's headroom on these, so their ports have memory of their own.
            let has_pfc = ["roce", "spectrum-x"].contains(&design);
            let buffer = if has_pfc { ", buffer = '32M'" } else { "" };
            let links = dice.pick(&[4, 8, 16]);
            fabric += &format!(
                "sites = {{ count = 2, links = {links}, distance = '{distance}'{buffer} }}\n"
            );
        }
        "dead links" => faults = format!("{link}links = {}\n", dice.pick(&["1", "'all'"])),
        "a flap" => {
            faults = format!(
                "{link}at = '{}'\nuntil = '{}'\n",
                dice.pick(&["300us", "1ms"]),
                dice.pick(&["2ms", "5ms", "1s"])
            )
        }
        _ => {}
    }
    // Nodes that follow each other in a ring are on different leaves.
    fabric +=
        &format!("placement = '{}'\n", if trouble == "a long link" { "packed" } else { "spread" });
    let case = |dice: &mut Dice, hosts: Vec<usize>, more: &str| {
        let op = dice.pick(&[
            "all_reduce",
            "all_gather",
            "alltoall",
            "alltoall",
            "shift",
            "permutation",
        ]);
        let each_nic = dice.pick(&[48, 64, 100]);
        let size = if op.starts_with("all_") { each_nic * gpus } else { each_nic };
        let across = if trouble == "a long link" { hosts.len() / 2 } else { 1 };
        let shift =
            if op == "shift" { format!("shift = {}\n", across * gpus) } else { String::new() };
        let size = if more.contains("background") { size / 4 } else { size };
        format!("[[case]]\nop = '{op}'\nsize = '{size}M'\nhosts = {hosts:?}\n{shift}{more}")
    };
    let cases = match trouble {
        "tenants" | "a background job" => {
            let together = "together = 'shared'\n";
            let other = if trouble == "tenants" {
                together.into()
            } else {
                format!("{together}background = true\n")
            };
            case(&mut dice, (0..nodes / 2).collect(), together)
                + &case(&mut dice, (nodes / 2..nodes).collect(), &other)
        }
        _ => case(&mut dice, (0..nodes).collect(), ""),
    };
    let text = format!(
        "node = {{ gpu = 'h100-sxm', gpus = {gpus} }}\nrails = {{ count = {gpus}, rate = '400G' }}\n[fabric]\n{fabric}{cases}{faults}"
    );
    Congested { design, trouble, text }
}

/// One job's result by flows, beside its result by packets.
pub struct Agreement {
    pub design: &'static str,
    pub trouble: &'static str,
    pub is_within_15_percent: bool,
    pub is_in_range: bool,
    /// The job's part of what its scenario took in each engine.
    pub flow_seconds: f64,
    pub packet_seconds: f64,
}

/// Both engines take the same one seed, and so the same hashes and placement.
pub fn agreement(number: usize) -> Vec<Agreement> {
    let Congested { design, trouble, text } = scenario(number);
    let [(by_flows, flow_seconds), (by_packets, packet_seconds)] = [Engine::Flow, Engine::Packet]
        .map(|engine| {
            let mut options = Options::default();
            (options.engine, options.seeds) = (engine, Some(1));
            let start = Instant::now();
            let report =
                Scenario::from_text(&text, options).and_then(|scenario| scenario.predict());
            let results = report.unwrap_or_else(|error| panic!("{error}\n{text}")).results;
            let each = start.elapsed().as_secs_f64() / results.len() as f64;
            (results, each)
        });
    let compare = |(flow, packet): (&Prediction, &Prediction)| Agreement {
        design,
        trouble,
        is_within_15_percent: (packet.time_us / flow.time_us - 1.0).abs() <= 0.15,
        is_in_range: (flow.low_gbs..=flow.high_gbs).contains(&packet.busbw_gbs),
        flow_seconds,
        packet_seconds,
    };
    by_flows.iter().zip(&by_packets).map(compare).collect()
}
