//! The rings of meshes that have been searched. A question tries hundreds of faults and settings,
//! and most leave a node's links as they were.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::fill::find_rings;
use super::search::ChannelPath;
use super::settings::CrossNic;
use super::topology::NodeTopology;

/// Past so many, they are all forgotten.
const MAX_KNOWN: usize = 256;

/// As [`find_rings`]. A node with switches is quicker to search than to look up.
pub fn find(
    topology: &NodeTopology,
    cross_nic: CrossNic,
    most_channels: usize,
    speeds: &[f64],
) -> (Vec<ChannelPath>, f64) {
    static KNOWN: Mutex<BTreeMap<String, (Vec<ChannelPath>, f64)>> = Mutex::new(BTreeMap::new());
    let search = || find_rings(topology, cross_nic, most_channels, speeds);
    if !topology.is_mesh {
        return search();
    }
    // Written out, it has all that the search reads, whatever fields are added.
    let key = format!("{topology:?} {cross_nic:?} {most_channels} {speeds:?}");
    let known = || KNOWN.lock().expect("nothing fails while it is held");
    if let Some(rings) = known().get(&key) {
        return rings.clone();
    }
    let rings = search();
    let mut known = known();
    if known.len() >= MAX_KNOWN {
        known.clear();
    }
    known.insert(key, rings.clone());
    rings
}
