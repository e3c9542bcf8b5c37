//! A JSON Schema of the scenario format, for editors to complete keys and values by.

use serde_json::{Map, Value, json};

use super::keys::{self, TableKeys};
use super::{
    AcrossPlanes, FaultKind, FlowControl, PathChoice, Recovery, Routing, Statistic, Topology,
};
use crate::model::catalog::{Catalog, Interconnect};
use crate::model::operation::{DataType, Op, Operator};

fn names<T>(choices: &[(&'static str, T)]) -> Value {
    choices.iter().map(|choice| choice.0).collect()
}

/// Values are offered and not enforced, because railcast takes other spellings and the user's own models.
pub fn schema(catalog: &Catalog) -> Value {
    let offered = |table: &str, key: &str| -> Option<Value> {
        Some(match (table, key) {
            ("node", "gpu") => catalog.gpu.keys().cloned().collect(),
            ("node", "machine") => catalog.machine.keys().cloned().collect(),
            ("node", "platform") => catalog.platform.keys().cloned().collect(),
            ("node", "interconnect") => names(&Interconnect::NAMES),
            (_, "link") => catalog.link.keys().cloned().collect(),
            (_, "rate" | "uplink_rate") => json!(["100G", "200G", "400G", "800G"]),
            ("fabric", "topology") => names(&Topology::NAMES),
            ("fabric", "routing") => names(&Routing::NAMES),
            ("fabric", "placement") => json!(["packed", "spread", "random"]),
            ("fabric", "flow_control") => names(&FlowControl::NAMES),
            ("fabric", "congestion_control") => {
                catalog.congestion.keys().cloned().chain(["none".into()]).collect()
            }
            ("fabric", "design") => catalog.design.keys().cloned().collect(),
            ("fabric", "transport") => names(&Recovery::NAMES),
            ("fabric", "path_choice") => names(&PathChoice::NAMES),
            ("fabric", "across_planes") => names(&AcrossPlanes::NAMES),
            ("fabric", "switch") => catalog.switch.keys().cloned().collect(),
            ("fabric", "nic") => catalog.nic.keys().cloned().collect(),
            ("library", "name") => catalog.library.keys().cloned().collect(),
            ("job", "model") => catalog.transformer.keys().cloned().collect(),
            ("case", "op") => names(&Op::NAMES),
            ("case", "size") => json!(["1M", "128M", "8G"]),
            ("case", "statistic") => names(&Statistic::NAMES),
            ("case", "dtype") => names(&DataType::NAMES),
            ("case", "redop") => names(&Operator::NAMES),
            ("case", "shortcuts") => names(&super::Shortcuts::NAMES),
            ("case", "buffers") => names(&super::Buffers::NAMES),
            ("case", "copies") => json!(["fill"]),
            ("fault", "kind") => names(&FaultKind::NAMES),
            (
                _,
                "background" | "cuda_graphs" | "gdr" | "sharp" | "acs" | "polarized" | "net_plugin"
                | "host_costs" | "trimming" | "link_retry" | "weighted_routing",
            ) => {
                json!([true, false])
            }
            _ => return None,
        })
    };
    let table = |keys: &TableKeys| {
        let property = |&key: &&str| {
            (
                key.to_owned(),
                offered(keys.table, key)
                    .map_or(json!({}), |values| json!({ "anyOf": [{ "enum": values }, {}] })),
            )
        };
        json!({ "type": "object", "additionalProperties": false, "properties": keys.known.iter().map(property).collect::<Map<_, _>>() })
    };
    let mut top = table(&keys::TOP);
    for keys in
        [&keys::SOURCE, &keys::NODE, &keys::RAILS, &keys::FABRIC, &keys::LIBRARY, &keys::JOB]
    {
        top["properties"][keys.table] = table(keys);
    }
    for keys in [&keys::NIC, &keys::NODE_GROUP, &keys::CASE, &keys::FAULT, &keys::VARIANT] {
        top["properties"][keys.table] =
            json!({ "anyOf": [{ "type": "array", "items": table(keys) }, table(keys)] });
    }
    top["properties"]["format"] = json!({ "const": super::FORMAT });
    top["properties"]["node"]["anyOf"] =
        json!([{ "required": ["gpu"] }, { "required": ["machine"] }]);
    top["required"] = json!(["node"]);
    top["title"] = "railcast scenario".into();
    top["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    top
}
