//! How two clusters differ.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{Description, describe};
use crate::base::error::Result;
use crate::model::scenario::{Scenario, Setup, Tier};

/// How two clusters differ.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Differences {
    /// Empty if they are alike.
    pub differences: Vec<Difference>,
}

/// One key, of a [`Description`] or of a scenario, in which two clusters differ.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Difference {
    /// The key. Those of the rails are gathered, as in `rails.rate_gbit_s`.
    pub key: String,
    /// Its value in the first cluster. Both are null for a part that has no short form.
    pub first: Value,
    /// Its value in the second.
    pub second: Value,
}

/// Names, cases and defaults are no part of a cluster, and are not compared.
pub fn differences(first: &Scenario, second: &Scenario) -> Result<Differences> {
    let keys = |own: &Scenario| {
        describe(own)
            .map(|description| described(&description).into_iter().chain(undescribed(&own.setup)))
    };
    let mut differences: Vec<Difference> = keys(first)?
        .zip(keys(second)?)
        .filter(|(first, second)| first != second)
        .map(|((key, first), (_, second))| Difference { key, first, second })
        .collect();
    for (key, shown_by) in long_parts(&first.setup, &second.setup) {
        if differences.iter().all(|own| !shown_by.contains(&own.key.as_str())) {
            differences.push(Difference {
                key: key.into(),
                first: Value::Null,
                second: Value::Null,
            });
        }
    }
    Ok(Differences { differences })
}

fn described(description: &Description) -> Map<String, Value> {
    let Ok(Value::Object(mut keys)) = serde_json::to_value(description) else {
        unreachable!("a description is a table")
    };
    keys.shift_remove("switches_are_assumed");
    // The leaves' ratio has a key of its own.
    keys.shift_remove("tier_oversubscription");
    keys.insert("spine_oversubscription".into(), json!(description.tier_oversubscription.get(1)));
    keys.retain(|key, _| {
        !["name", "cases", "assumed", "guessed", "drawing", "rails", "tree", "stand_ins"]
            .contains(&key.as_str())
    });
    let rails = &description.rails;
    let gathered = |pick: fn(&super::Rail) -> Value| once_if_alike(rails.iter().map(pick));
    let nameless = |text: &str| {
        rails.iter().rev().fold(text.to_owned(), |text, rail| text.replace(&rail.name, "NIC"))
    };
    let own_links =
        description.drawing.iter().filter(|line| line.contains(super::drawing::OWN_LINK));
    keys.extend([
        ("tree".into(), description.tree.iter().map(|socket| nameless(socket)).collect()),
        (
            "pcie_links".into(),
            own_links
                .map(|line| nameless(line.trim_start_matches([' ', '|', '+', '`', '-'])))
                .collect(),
        ),
        ("rails.count".into(), rails.len().into()),
        ("rails.rate_gbit_s".into(), gathered(|rail| rail.rate_gbit_s.into())),
        ("rails.link".into(), gathered(|rail| rail.link.clone().into())),
        ("rails.near_gpu".into(), rails.iter().map(|rail| rail.near_gpu).collect()),
    ]);
    keys
}

fn once_if_alike(values: impl Iterator<Item = Value>) -> Value {
    match &Vec::from_iter(values)[..] {
        [first, rest @ ..] if rest.iter().all(|own| own == first) => first.clone(),
        all => all.into(),
    }
}

/// What shapes a result, and a description leaves out.
fn undescribed(Setup { node, rails, fabric, library, faults, .. }: &Setup) -> Vec<(String, Value)> {
    let env: Vec<String> =
        library.env.iter().map(|(name, own)| format!("{name}={}", own.value)).collect();
    let by_tier = |pick: fn(&Tier) -> Value| once_if_alike(fabric.by_tier.iter().map(pick));
    let keys = [
        ("node.acs", json!(node.acs)),
        ("node.cpu", json!(node.cpu)),
        ("node.socket_rate", json!(node.socket_rate.to_string())),
        ("rails.gdr", json!(rails.gdr)),
        ("fabric.switch_ports", json!(fabric.switch_ports)),
        ("fabric.uplink_rate", json!(fabric.uplink_rate.to_string())),
        ("fabric.placement", json!(format!("{:?}", fabric.placement).to_lowercase())),
        ("fabric.polarized", json!(fabric.polarized)),
        ("fabric.mtu", json!(fabric.mtu.0)),
        ("fabric.link_delay_us", by_tier(|tier| json!(tier.link_delay.micros()))),
        ("fabric.switch_delay_us", by_tier(|tier| json!(tier.switch_delay.micros()))),
        ("fabric.cable", by_tier(|tier| json!(if tier.is_copper { "copper" } else { "optical" }))),
        ("fabric.sharp", json!(fabric.sharp)),
        ("library.env", json!(env)),
        ("library.net_plugin", json!(library.net_plugin)),
        ("library.host_costs", json!(library.host_costs)),
        ("fault.kind", faults.iter().map(|fault| fault.kind.name()).collect()),
    ];
    keys.map(|(key, value)| (key.into(), value)).into()
}

/// The parts that differ and have no short form, each with the keys that would already say so.
fn long_parts(
    a: &Setup,
    b: &Setup,
) -> impl Iterator<Item = (&'static str, &'static [&'static str])> {
    let [faults, other_faults] = [a, b].map(|setup| {
        setup
            .faults
            .iter()
            .map(|own| (&own.target, own.rate, own.at, own.until, own.per_day))
            .collect::<Vec<_>>()
    });
    let [costs, other_costs] =
        [a, b].map(|Setup { library, .. }| (library.plain, library.split, library.engine));
    let parts: [(_, bool, &[&str]); 8] = [
        ("node.links", a.node.mesh != b.node.mesh, &["gpu", "gpus", "interconnect"]),
        ("fabric.sites", a.fabric.sites != b.fabric.sites, &["sites"]),
        (
            "fabric.groups",
            a.fabric.dragonfly != b.fabric.dragonfly,
            &["topology", "leaves", "switch_links", "oversubscription"],
        ),
        ("node_group", a.groups != b.groups, &["node_groups"]),
        ("fabric.links", a.fabric.cables != b.fabric.cables, &["topology"]),
        (
            "fabric.transport",
            a.fabric.transport != b.fabric.transport,
            &[
                "transport",
                "flow_control",
                "congestion_control",
                "rails.link",
                "rails.rate_gbit_s",
                "fabric.switch_ports",
                "fabric.mtu",
            ],
        ),
        ("fault", faults != other_faults, &["fault.kind"]),
        ("library.costs", costs != other_costs, &[]),
    ];
    parts.into_iter().filter(|part| part.1).map(|(key, _, shown_by)| (key, shown_by))
}
