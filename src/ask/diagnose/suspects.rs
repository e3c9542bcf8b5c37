//! Each cause of slowness, in the forms in which it is simulated.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::model::catalog::Interconnect;
use crate::model::cause::CauseKind;
use crate::model::scenario::{Case, FaultKind, FlowControl, Keys, LinkKind, Routing, Setup, keys};

pub struct Suspect {
    pub cause: CauseKind,
    /// How often it is the cause, against the others, before any evidence.
    pub odds: f64,
    /// How to look for it directly.
    pub check: &'static str,
    pub forms: Vec<Form>,
}

/// One place and one severity.
#[derive(Clone, Default)]
pub struct Form {
    /// Only a few rails and GPUs are tried, so it names none.
    pub place: String,
    pub keys: Keys,
    pub seed: u64,
    pub is_of_one_node: bool,
    /// How many milder forms of it there are.
    pub severity: usize,
}

impl Form {
    /// Against its other forms, before any evidence. A severe fault is rarer than a mild one.
    pub fn odds(&self) -> f64 {
        1.0 / (1 + self.severity) as f64
    }
}

/// Part of a fault: in words, and as a key of its `[[fault]]`, if it needs one.
#[derive(Clone, Default)]
struct Detail {
    words: String,
    key: Option<(&'static str, Value)>,
}

impl Detail {
    fn new(words: impl Into<String>, key: &'static str, value: impl Into<Value>) -> Self {
        Self { words: words.into(), key: Some((key, value.into())) }
    }
}

fn setting(place: impl Into<String>, keys: Keys) -> Form {
    Form { place: place.into(), keys, ..Form::default() }
}

fn fault_table(kind: FaultKind, details: &[&Detail]) -> Value {
    let own = details.iter().filter_map(|detail| detail.key.clone());
    Value::from_iter([("kind", kind.name().into())].into_iter().chain(own))
}

/// A fault on each of `nodes`, in each of `places`, at each of `severities`, mildest first.
fn forms_of(
    kind: FaultKind,
    nodes: &[Detail],
    places: &[Detail],
    severities: &[Detail],
) -> Vec<Form> {
    let mut forms = Vec::new();
    for node in nodes {
        for place in places {
            for (severity, extent) in severities.iter().enumerate() {
                let details = [node, place, extent];
                forms.push(Form {
                    place: details.iter().map(|detail| detail.words.as_str()).collect(),
                    keys: keys([("fault", json!([fault_table(kind, &details)]))]),
                    seed: 0,
                    is_of_one_node: node.key.is_some(),
                    severity,
                });
            }
        }
    }
    forms
}

/// All of a few; else the first two, the middle one and the last.
fn sample(count: usize) -> Vec<usize> {
    (0..count)
        .filter(|&index| count <= 4 || [0, 1, count / 2, count - 1].contains(&index))
        .collect()
}

/// For the hardware of a case. Polarized hashing cannot be tried by a sample.
pub fn suspects(case: &Case, is_sampled: bool) -> Vec<Suspect> {
    // Runs cannot tell a job's nodes apart, but for the first, which the smaller runs share.
    suspects_with(case, is_sampled, 1)
}

/// The faults of this one node, each in one place for each severity.
pub fn suspects_in_node(case: &Case, node: usize) -> Vec<Suspect> {
    let mut all = suspects_with(case, false, node);
    for suspect in &mut all {
        let mut seen = BTreeSet::new();
        suspect.forms.retain(|form| form.is_of_one_node && seen.insert(form.place.clone()));
    }
    all
}

fn at_rate(gbit_s: f64) -> Detail {
    Detail::new(format!(" at {gbit_s}G"), "rate", format!("{gbit_s}G"))
}

fn lost_nvlinks(case: &Case) -> Vec<Detail> {
    let node = &case.setup.node;
    let links = if node.interconnect == Interconnect::Pcie { 0.0 } else { node.link_count() };
    let lost: BTreeSet<usize> =
        [0.05, 0.125, 0.25, 0.5, 0.75].map(|share| (share * links).ceil() as usize).into();
    lost.into_iter()
        .filter(|&lost| (lost as f64) < links)
        .map(|lost| Detail::new(format!(", {lost} of {links} NVLinks lost"), "links", lost))
        .collect()
}

fn hashed_uplinks(is_sampled: bool) -> Vec<Form> {
    let polarities: &[bool] = if is_sampled { &[false] } else { &[false, true] };
    let mut forms = Vec::new();
    for seed in 0..if is_sampled { 2 } else { 4 } {
        for &is_polarized in polarities {
            let keys = keys([
                ("fabric.routing", "ecmp".into()),
                ("fabric.placement", "spread".into()),
                ("fabric.polarized", is_polarized.into()),
            ]);
            forms.push(Form { seed, ..setting("the leaves' uplinks", keys) });
        }
    }
    forms
}

fn fewer_uplinks() -> Vec<Form> {
    let mut forms = Vec::new();
    for ratio in [2, 4, 8] {
        let place = format!("the leaves' uplinks, at {ratio}:1");
        let mut form = setting(place, keys([("fabric.oversubscription", ratio.into())]));
        forms.push(form.clone());
        form.keys.insert("fabric.placement".into(), "spread".into());
        forms.push(form);
    }
    forms
}

/// A fluid has no pauses. Their effect is that all of a node's rails fall to the rate of what holds them up.
fn paused_ports(case: &Case, node: &Detail) -> Vec<Form> {
    if case.setup.fabric.transport.flow_control != FlowControl::Pfc {
        return Vec::new();
    }
    let running_for = |share: f64| {
        let faults = case.setup.rails.nics.iter().enumerate().map(|(rail, nic)| {
            let details =
                [node, &Detail::new("", "rail", rail), &at_rate(nic.rate.gbit_s() * share)];
            fault_table(FaultKind::SlowRail, &details)
        });
        let place = format!("one node's ports, paused {:.0}% of the time", 100.0 - 100.0 * share);
        setting(place, keys([("fault", faults.collect())]))
    };
    [0.5, 0.25, 0.1, 0.03].map(running_for).to_vec()
}

fn links_down(percent: u8) -> Form {
    let place = format!("{percent}% of the links between switches");
    setting(place, keys([("fabric.links_down", format!("{percent}%").into())]))
}

fn suspects_with(case: &Case, is_sampled: bool, faulty: usize) -> Vec<Suspect> {
    let Setup { node, rails, fabric, .. } = &case.setup;
    let one_node = [Detail::new("one node", "node", faulty)];
    let all_or_one = [Detail { words: "every node".into(), key: None }, one_node[0].clone()];
    let plain = [Detail::default()];
    let whole = |kind: FaultKind| forms_of(kind, &all_or_one, &plain, &plain);
    // Where every GPU takes part and has a NIC of its own, any rail or GPU stands for the others. A small case tries several even so.
    let is_even = is_sampled && rails.count() == node.gpus && case.gpus.len() == node.gpus;
    let places = if is_even { 1 } else { usize::MAX };
    let each_rail: Vec<Detail> = sample(rails.count())
        .into_iter()
        .take(places)
        .map(|rail| Detail::new(", one rail", "rail", rail))
        .collect();
    let some_rails: Vec<Detail> = each_rail.iter().step_by(3).cloned().collect();
    let end_gpus = [0, node.gpus - 1].map(|gpu| Detail::new(", one GPU", "gpu", gpu));
    let end_gpus = &end_gpus[..node.gpus.min(2).min(places)];
    let slow_rates = [0.75, 0.5, 0.25, 0.125].map(|share| at_rate(rails.rate.gbit_s() * share));
    let narrow = [2, 4].map(|part| {
        let rate = format!("{}GB/s", node.pcie.gbs() / f64::from(part));
        Detail::new(format!(" at 1/{part} of its PCIe rate"), "rate", rate)
    });
    let slowdowns = [1.5, 2.0, 3.0, 4.0, 8.0]
        .map(|times| Detail::new(format!(", sending {times} times slower"), "slowdown", times));
    let suspect = |cause, odds, check, forms| Suspect { cause, odds, check, forms };
    vec![
        suspect(
            CauseKind::TcpFallback,
            1.0,
            "set NCCL_DEBUG=INFO and look for NET/Socket",
            whole(FaultKind::TcpFallback),
        ),
        suspect(
            CauseKind::GdrOff,
            1.0,
            "set NCCL_DEBUG=INFO and look for GDRDMA on each channel",
            whole(FaultKind::GdrOff),
        ),
        suspect(
            CauseKind::Acs,
            1.0,
            "run `sudo lspci -vvv | grep ACSCtl`, where SrcValid+ means that ACS is on",
            whole(FaultKind::Acs),
        ),
        suspect(
            CauseKind::WrongNic,
            0.5,
            "compare `nvidia-smi topo -m` with the file that NCCL_TOPO_DUMP_FILE writes",
            forms_of(FaultKind::WrongNic, &all_or_one, &[&plain[..], &each_rail].concat(), &plain),
        ),
        suspect(
            CauseKind::PcieDegraded,
            1.0,
            "run `sudo lspci -vv | grep LnkSta` and look for downgraded links",
            forms_of(
                FaultKind::PcieDegraded,
                &all_or_one,
                &[&plain[..], end_gpus, &some_rails].concat(),
                &narrow,
            ),
        ),
        suspect(
            CauseKind::NvlinkDegraded,
            1.0,
            "run `nvidia-smi nvlink --status` on each node; every link must be up at its full rate",
            forms_of(FaultKind::NvlinkDegraded, &all_or_one, &end_gpus[..1], &lost_nvlinks(case)),
        ),
        suspect(
            CauseKind::NvlsOff,
            0.5,
            "set NCCL_DEBUG=INFO and look for NVLS multicast support",
            whole(FaultKind::NvlsOff),
        ),
        suspect(
            CauseKind::Straggler,
            0.7,
            "run `nvidia-smi -q -d PERFORMANCE` on each node and look for throttling",
            forms_of(
                FaultKind::Straggler,
                &all_or_one,
                &[&plain[..], end_gpus].concat(),
                &slowdowns,
            ),
        ),
        suspect(
            CauseKind::RailDown,
            1.0,
            "run `ibstat` on each node; every rail must be Active",
            forms_of(FaultKind::RailDown, &one_node, &each_rail, &plain),
        ),
        suspect(
            CauseKind::SlowRail,
            1.0,
            "run `ibstat` for each rail's rate, and `mlxlink` for its errors",
            forms_of(FaultKind::SlowRail, &one_node, &each_rail, &slow_rates),
        ),
        suspect(
            CauseKind::LinkDown,
            0.4,
            "run `iblinkinfo`, or read the switches' port status",
            [10, 25, 50].map(links_down).to_vec(),
        ),
        suspect(
            CauseKind::EcmpCollision,
            if fabric.routing == Routing::Ecmp || rails.link_kind() == LinkKind::Roce {
                1.0
            } else {
                0.2
            },
            "compare the byte counters of each leaf's uplinks, before and after a run",
            hashed_uplinks(is_sampled),
        ),
        suspect(CauseKind::Oversubscription, 0.5, "count each leaf's uplinks", fewer_uplinks()),
        suspect(
            CauseKind::PfcSpreading,
            0.2,
            "run `ethtool -S` before and after a run and look for rising pause counters",
            paused_ports(case, &one_node[0]),
        ),
        suspect(
            CauseKind::PxnSkew,
            0.3,
            "make sure that NCCL_PXN_DISABLE reaches every rank",
            vec![setting(
                "NCCL's choice of NICs",
                keys([("library.env.NCCL_PXN_DISABLE", "0".into())]),
            )],
        ),
    ]
}
