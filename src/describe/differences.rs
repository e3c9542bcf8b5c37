//! How two clusters differ.

use serde::Serialize;
use serde_json::Value;

use super::Description;

/// How two clusters differ.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Differences {
    /// Empty if they are alike.
    pub differences: Vec<Difference>,
}

/// One key of a [`Description`] in which two clusters differ.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// The key. Those of the rails are gathered, as in `rails.rate_gbit_s`.
    pub key: String,
    /// Its value in the first cluster.
    pub first: Value,
    /// Its value in the second.
    pub second: Value,
}

/// Names, cases and defaults are no part of a cluster, and are not compared.
pub fn differences(first: &Description, second: &Description) -> Differences {
    let keys = |description: &Description| {
        let Ok(Value::Object(mut keys)) = serde_json::to_value(description) else {
            unreachable!("a description is a table")
        };
        keys.retain(|key, _| {
            !["name", "cases", "assumed", "guessed", "drawing", "rails", "tree"]
                .contains(&key.as_str())
        });
        let rails = &description.rails;
        let gathered = |mut values: Vec<Value>| {
            values.dedup();
            if values.len() == 1 { values.remove(0) } else { values.into() }
        };
        let nameless = |socket: &String| {
            rails
                .iter()
                .rev()
                .fold(socket.clone(), |socket, rail| socket.replace(&rail.name, "NIC"))
        };
        keys.extend([
            ("tree".into(), description.tree.iter().map(nameless).collect()),
            ("rails.count".into(), rails.len().into()),
            (
                "rails.rate_gbit_s".into(),
                gathered(rails.iter().map(|rail| rail.rate_gbit_s.into()).collect()),
            ),
            (
                "rails.link".into(),
                gathered(rails.iter().map(|rail| rail.link.clone().into()).collect()),
            ),
            ("rails.near_gpu".into(), rails.iter().map(|rail| rail.near_gpu).collect()),
        ]);
        keys
    };
    let second = keys(second);
    let differing = keys(first).into_iter().filter(|(key, first)| second[key] != *first);
    Differences {
        differences: differing
            .map(|(key, first)| Difference { second: second[&key].clone(), key, first })
            .collect(),
    }
}
