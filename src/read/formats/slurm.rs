//! Slurm's `topology.conf`.

use std::collections::BTreeSet;

use super::Reader;
use crate::base::units::expand_hosts;
use crate::model::scenario::{HostGroup, MAX_GPUS};
use crate::read::found::{FactTopic, Found};

#[derive(Default)]
pub struct SlurmReader {
    switches: BTreeSet<String>,
    children: BTreeSet<String>,
    blocks: usize,
    block_sizes: Option<String>,
    hosts: usize,
    /// What the present line is of: whether it is a block, and its name.
    group: (bool, String),
}

impl Reader for SlurmReader {
    fn line(&mut self, line: &str, found: &mut Found) {
        let line = line.trim();
        if !line.get(..5).is_some_and(|start| {
            ["switc", "block", "ringn"].iter().any(|known| start.eq_ignore_ascii_case(known))
        }) {
            return;
        }
        for (key, value) in line
            .split('#')
            .next()
            .unwrap_or("")
            .split_whitespace()
            .filter_map(|word| word.split_once('='))
        {
            let room =
                MAX_GPUS.saturating_sub(self.hosts + self.children.len() + self.switches.len());
            match (key.to_ascii_lowercase().as_str(), expand_hosts(value, room)) {
                ("switchname", Ok(_)) => {
                    self.switches.insert(value.into());
                    self.group = (false, value.into());
                }
                ("blockname" | "ringname", _) => {
                    self.blocks += 1;
                    self.group = (true, value.into());
                }
                ("blocksizes" | "blocksize", _) => {
                    // The smallest block is what a site gives Slurm for one NVLink domain.
                    found.mark(FactTopic::Domain);
                    found.domain_nodes = super::text::number(value).filter(|&nodes| nodes > 0);
                    self.block_sizes = Some(value.into());
                }
                ("switches", Ok(names)) => self.children.extend(names),
                ("nodes", Ok(names)) => {
                    found.mark(FactTopic::Fabric);
                    self.hosts += names.len();
                    let (is_rack, name) = self.group.clone();
                    found.host_groups.push(HostGroup { is_rack, name, hosts: names });
                }
                ("switches" | "nodes", Err(error)) => found.warn(error.message()),
                _ => {}
            }
        }
    }

    fn finish(&mut self, found: &mut Found) {
        let switches = self.switches.len();
        let roots = self.switches.difference(&self.children).count();
        let leaves = found.host_groups.len();
        let hosts = self.hosts;
        if switches > 0 {
            found.say(format!(
                "Slurm: {switches} switches, {roots} roots, {leaves} leaves, {hosts} nodes"
            ));
        } else if self.blocks > 0 {
            found.say(format!(
                "Slurm: {} blocks, {hosts} nodes, block sizes {}",
                self.blocks,
                self.block_sizes.as_deref().unwrap_or("not given")
            ));
        }
        if roots > 1 {
            found.warn(format!(
                "nothing joins its {roots} top switches, but the scenario has one fabric"
            ));
        }
    }
}
