//! Each cause of slowness, in the forms in which it is simulated.

use std::collections::BTreeSet;

use crate::model::catalog::Interconnect;
use crate::model::scenario::LinkKind;
use crate::model::scenario::{Case, FlowControl, Routing};

pub struct Suspect {
    pub cause: &'static str,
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
    pub overrides: Vec<String>,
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

/// Part of a fault: in words, and as its keys.
type Detail = (String, String);

fn setting(place: String, overrides: &[&str]) -> Form {
    Form {
        place,
        overrides: overrides.iter().map(|&text| text.into()).collect(),
        ..Form::default()
    }
}

fn fault(kind: &str, (nodes, node): (&str, &str), detail: &str, keys: &str) -> Form {
    let form = setting(
        format!("{nodes}{detail}"),
        &[&format!("fault=[{{ kind = '{kind}'{node}{keys} }}]")],
    );
    Form { is_of_one_node: !node.is_empty(), ..form }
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

fn suspects_with(case: &Case, is_sampled: bool, faulty: usize) -> Vec<Suspect> {
    let faulty_key = format!(", node = {faulty}");
    let all_or_one = [("every node", ""), ("one node", faulty_key.as_str())];
    let (node, rails, fabric) = (&case.setup.node, &case.setup.rails, &case.setup.fabric);
    let whole = |kind: &str| all_or_one.map(|nodes| fault(kind, nodes, "", "")).to_vec();
    let each_rail = || {
        sample(rails.count())
            .into_iter()
            .map(|rail| (", one rail".to_owned(), format!(", rail = {rail}")))
    };
    let ends = || {
        [0, node.gpus - 1]
            .into_iter()
            .take(node.gpus)
            .map(|gpu| (", one GPU".to_owned(), format!(", gpu = {gpu}")))
    };
    let everywhere = || [(String::new(), String::new())].into_iter();
    let crossed =
        |kind: &str, nodes: &[(&str, &str)], places: Vec<Detail>, severities: &[Detail]| {
            let mut forms = Vec::new();
            for (&nodes, place) in
                nodes.iter().flat_map(|nodes| places.iter().map(move |place| (nodes, place)))
            {
                forms.extend(severities.iter().enumerate().map(|(severity, own)| Form {
                    severity,
                    ..fault(kind, nodes, &(place.0.clone() + &own.0), &(place.1.clone() + &own.1))
                }));
            }
            forms
        };
    let rate = |gbit_s: f64| (format!(" at {gbit_s}G"), format!(", rate = '{gbit_s}G'"));
    let slow_rates = [0.75, 0.5, 0.25, 0.125].map(|share| rate(rails.rate.gbit_s() * share));
    let narrow = [2, 4].map(|part| {
        (
            format!(" at 1/{part} of its PCIe rate"),
            format!(", rate = '{}GB/s'", node.pcie.gbs() / f64::from(part)),
        )
    });
    let slowdowns = [1.5, 2.0, 3.0, 4.0, 8.0]
        .map(|times| (format!(", {times} times slower"), format!(", slowdown = {times}")));
    let links = if node.interconnect == Interconnect::Pcie { 0.0 } else { node.link_count() };
    let lost: BTreeSet<usize> =
        [0.05, 0.125, 0.25, 0.5, 0.75].map(|share| (share * links).ceil() as usize).into();
    let lost_links: Vec<Detail> = lost
        .into_iter()
        .filter(|&lost| (lost as f64) < links)
        .map(|lost| (format!(", {lost} of {links} NVLinks lost"), format!(", links = {lost}")))
        .collect();
    let plain = everywhere().collect::<Vec<_>>();
    let across = "fabric.placement=spread";
    let hashed = (0..4).flat_map(|seed| {
        [false, true].into_iter().filter(move |same| !(*same && is_sampled)).map(move |same| Form {
            seed,
            ..setting(
                "the leaves' uplinks".into(),
                &["fabric.routing=ecmp", across, &format!("fabric.polarized={same}")],
            )
        })
    });
    let thinned = [2, 4, 8].into_iter().flat_map(|ratio| {
        let place = || format!("the leaves' uplinks, at {ratio}:1");
        let ratio = format!("fabric.oversubscription={ratio}");
        [setting(place(), &[&ratio]), setting(place(), &[&ratio, across])]
    });
    // A fluid has no pauses. Their effect is that all of a node's rails fall to the rate of what holds them up.
    let held_up = [0.5, 0.25, 0.1, 0.03].map(|share| {
        let each = (0..rails.count()).map(|rail| {
            format!(
                "{{ kind = 'slow-rail'{faulty_key}, rail = {rail}{} }}",
                rate(rails.nics[rail].rate.gbit_s() * share).1
            )
        });
        setting(
            format!("one node's ports, paused {:.0}% of the time", 100.0 - 100.0 * share),
            &[&format!("fault=[{}]", each.collect::<Vec<_>>().join(","))],
        )
    });
    let suspect = |cause, odds, check, forms| Suspect { cause, odds, check, forms };
    vec![
        suspect(
            "tcp-fallback",
            1.0,
            "with NCCL_DEBUG=INFO, look for NET/Socket",
            whole("tcp-fallback"),
        ),
        suspect(
            "gdr-off",
            1.0,
            "with NCCL_DEBUG=INFO, look for GDRDMA on each channel",
            whole("gdr-off"),
        ),
        suspect(
            "acs",
            1.0,
            "sudo lspci -vvv | grep ACSCtl: SrcValid+ means that it is on",
            whole("acs"),
        ),
        suspect(
            "wrong-nic",
            0.5,
            "hold nvidia-smi topo -m against NCCL_TOPO_DUMP_FILE",
            crossed("wrong-nic", &all_or_one, everywhere().chain(each_rail()).collect(), &plain),
        ),
        suspect(
            "pcie-degraded",
            1.0,
            "sudo lspci -vv | grep LnkSta: look for downgraded",
            crossed(
                "pcie-degraded",
                &all_or_one,
                everywhere().chain(ends()).chain(each_rail().step_by(3)).collect(),
                &narrow,
            ),
        ),
        suspect(
            "nvlink-degraded",
            1.0,
            "nvidia-smi nvlink --status on each node: every link must be up, at its full rate",
            crossed("nvlink-degraded", &all_or_one, ends().take(1).collect(), &lost_links),
        ),
        suspect(
            "nvls-off",
            0.5,
            "with NCCL_DEBUG=INFO, look for NVLS multicast support",
            whole("nvls-off"),
        ),
        suspect(
            "straggler",
            0.7,
            "nvidia-smi -q -d PERFORMANCE on each node: look for throttling",
            crossed("straggler", &all_or_one, everywhere().chain(ends()).collect(), &slowdowns),
        ),
        suspect(
            "rail-down",
            1.0,
            "ibstat on each node: every rail must be Active",
            crossed("rail-down", &all_or_one[1..], each_rail().collect(), &plain),
        ),
        suspect(
            "slow-rail",
            1.0,
            "ibstat for each rail's rate, and mlxlink for its errors",
            crossed("slow-rail", &all_or_one[1..], each_rail().collect(), &slow_rates),
        ),
        suspect(
            "link-down",
            0.4,
            "iblinkinfo, or the switches' port status",
            [10, 25, 50]
                .map(|percent| {
                    setting(
                        format!("{percent}% of the links between switches"),
                        &[&format!("fabric.links_down={percent}%")],
                    )
                })
                .to_vec(),
        ),
        suspect(
            "ecmp-collision",
            if fabric.routing == Routing::Ecmp || rails.link_kind() == LinkKind::Roce {
                1.0
            } else {
                0.2
            },
            "compare the byte counters of each leaf's uplinks, before and after a run",
            hashed.collect(),
        ),
        suspect("oversubscription", 0.5, "count each leaf's uplinks", thinned.collect()),
        suspect(
            "pfc-spreading",
            0.2,
            "ethtool -S before and after a run: look for rising pause counters",
            if fabric.transport.flow_control == FlowControl::Pfc {
                held_up.to_vec()
            } else {
                Vec::new()
            },
        ),
        suspect(
            "pxn-skew",
            0.3,
            "check that NCCL_PXN_DISABLE reaches every rank",
            vec![setting("NCCL's choice of NICs".into(), &["library.env.NCCL_PXN_DISABLE=0"])],
        ),
    ]
}
