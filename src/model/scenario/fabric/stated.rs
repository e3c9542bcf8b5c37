//! Which keys of `[fabric]` were given, so that a result can name those that had no effect.

use crate::model::scenario::field::Section;
use crate::model::scenario::keys;

/// The keys that say what switches and cables there are.
const SHAPE: [&str; 16] = [
    "topology",
    "tiers",
    "switch_ports",
    "oversubscription",
    "leaf_uplinks",
    "leaf_downlinks",
    "spine_oversubscription",
    "spine_uplinks",
    "spines",
    "uplink_rate",
    "links",
    "planes",
    "sites",
    "groups",
    "group_switches",
    "global_links",
];

#[derive(Clone, Debug)]
pub struct StatedKeys {
    given: Vec<&'static str>,
    at_default: Vec<&'static str>,
    /// On keys that could be obeyed only in part.
    pub notes: Vec<String>,
}

/// Two fabrics are the same hardware however they were written.
impl PartialEq for StatedKeys {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl StatedKeys {
    pub(super) fn of(section: Section) -> Self {
        let known = keys::FABRIC.known.iter().copied();
        let given = known.filter(|key| section.get(key).is_some()).collect();
        Self { given, at_default: Vec::new(), notes: Vec::new() }
    }

    pub(super) fn mark_default(&mut self, key: &'static str) {
        self.at_default.push(key);
    }

    pub fn has(&self, key: &str) -> bool {
        self.given.contains(&key)
    }

    /// Those that ask for something other than the default.
    pub fn changed(&self) -> impl Iterator<Item = &'static str> {
        self.given.iter().copied().filter(|key| !self.at_default.contains(key))
    }

    pub fn is_changed(&self, key: &str) -> bool {
        self.changed().any(|own| own == key)
    }

    pub fn shape_the_switches(&self) -> bool {
        SHAPE.iter().any(|key| self.has(key))
    }
}
