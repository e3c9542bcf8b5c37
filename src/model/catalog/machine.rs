//! The servers and cloud instance types that people buy.

use serde::Deserialize;

use super::{Catalog, Figure, Interconnect, find};
use crate::base::error::{Result, folded, unknown};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Machine {
    pub gpu: String,
    pub link: String,
    pub interconnect: Option<Interconnect>,
    pub platform: Option<String>,
    #[serde(default)]
    pub aliases: Vec<String>,
    /// What the buyer chooses, so that the machine's name does not settle it.
    #[serde(default)]
    pub open: Vec<BuyersChoice>,
    pub gpus: Figure<u16>,
    pub nics: Figure<u16>,
    pub nic_rate: Figure<f64>,
    pub nvlink_domain_nodes: Option<Figure<u16>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BuyersChoice {
    Nics,
    NicRate,
    Link,
}

impl Catalog {
    /// A machine by its name or one of its aliases.
    pub fn find_machine(&self, typed: &str) -> Result<(&str, &Machine)> {
        let wanted = folded(typed);
        for (name, machine) in &self.machine {
            if machine.aliases.iter().chain([name]).any(|own| folded(own) == wanted) {
                return Ok((name, machine));
            }
        }
        Err(unknown("machine", typed, self.machine.keys().map(String::as_str)))
    }

    pub fn machines_with<'a>(&'a self, gpu: &'a str) -> impl Iterator<Item = &'a Machine> + Clone {
        self.machine.values().filter(move |machine| folded(&machine.gpu) == folded(gpu))
    }

    /// The sizes of the NVLink racks in which a GPU is sold, in nodes, largest first.
    pub fn rack_sizes(&self, gpu: &str) -> Vec<usize> {
        let racks = self.machines_with(gpu).flat_map(|machine| &machine.nvlink_domain_nodes);
        let mut sizes: Vec<usize> = racks.map(|nodes| usize::from(**nodes)).collect();
        sizes.sort_by(|a, b| b.cmp(a));
        sizes.dedup();
        sizes
    }

    pub(super) fn check_machines(&self) -> Result<()> {
        for (name, machine) in &self.machine {
            let key = |field: &str| format!("machine.{name}.{field}");
            find("GPU", &machine.gpu, &self.gpu)?;
            find("link", &machine.link, &self.link)?;
            if let Some(platform) = &machine.platform {
                find("platform", platform, &self.platform)?;
            }
            machine.gpus.check(&key("gpus"), "GPUs", 1.0, 256.0)?;
            machine.nics.check(&key("nics"), "NICs", 0.0, 256.0)?;
            machine.nic_rate.check(&key("nic_rate"), "Gb/s", 1e-3, 1e6)?;
            if let Some(nodes) = &machine.nvlink_domain_nodes {
                nodes.check(&key("nvlink_domain_nodes"), "nodes", 1.0, 576.0)?;
            }
        }
        Ok(())
    }
}
