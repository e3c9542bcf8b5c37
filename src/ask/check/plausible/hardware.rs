//! The hardware that a cluster may have, where its description leaves something open.

use serde_json::{Value, json};

use crate::ask::check::facts::{DOMAIN, rate, value_of};
use crate::base::error::name_of;
use crate::base::units::Rate;
use crate::model::catalog::{Catalog, Interconnect, Machine};
use crate::model::scenario::FaultKind;
use crate::model::scenario::{Case, Keys, Provenance, Scenario, Setup, keys};

pub const NIC_KEYS: [&str; 3] = ["rails.count", "rails.rate", "rails.link"];
/// The Gb/s of the Ethernet that a site with no RDMA may have.
const TCP_RATES: [f64; 4] = [200.0, 100.0, 25.0, 10.0];

/// One value for each open fact.
#[derive(Clone, Debug)]
pub struct Build {
    pub keys: Keys,
    /// Hardly anyone has it, so it is tried only if a run beats the ceiling of every other.
    pub is_rare: bool,
}

/// What is not known of the cluster that some cases share.
pub struct Open<'a> {
    cases: &'a [&'a Case],
    /// That of its widest case.
    setup: &'a Setup,
    catalog: &'a Catalog,
    provenance: &'a Provenance,
    is_pcie_open: bool,
}

#[derive(Clone, Copy, PartialEq)]
struct Nics<'a> {
    count: usize,
    gbit_s: f64,
    link: &'a str,
}

impl<'a> Open<'a> {
    pub fn new(scenario: &'a Scenario, cases: &'a [&'a Case]) -> Self {
        let widest = cases.iter().max_by_key(|case| (case.nodes > 1, case.setup.assumed.len()));
        let setup = &widest.expect("there is a case").setup;
        let provenance = scenario.provenance();
        let is_pcie_open =
            !provenance.read.contains_key("node.pcie") && !scenario.is_overridden("node.pcie");
        Self { cases, setup, catalog: scenario.catalog(), provenance, is_pcie_open }
    }

    fn is_imported_card(&self) -> bool {
        self.provenance.is_imported && self.setup.node.gpu.interconnect == Interconnect::Pcie
    }

    fn all_assume(&self, key: &str) -> bool {
        self.cases.iter().all(|case| case.setup.assumes(key))
    }

    fn narrowed(&self, key: &str) -> Option<&'a [Value]> {
        self.provenance.plausible.get(key).map(Vec::as_slice)
    }

    /// Whether the GPU is only the nearest model to a product that has none.
    pub fn has_stand_in(&self) -> bool {
        self.all_assume("node.gpu") && self.narrowed("node.gpu").is_none()
    }

    /// The first is the cluster as it is described, and the likelier come before the rest.
    pub fn builds(&self) -> Vec<Build> {
        let mut builds: Vec<Build> = Vec::new();
        for node in self.nodes() {
            let gpu =
                node.get("node.gpu").and_then(Value::as_str).unwrap_or(&self.setup.node.gpu_name);
            let gpus = node
                .get("node.gpus")
                .and_then(Value::as_u64)
                .map_or(self.setup.node.gpus, |gpus| gpus as usize);
            for domain in self.domains(gpu) {
                for nics in self.nics(gpu, gpus) {
                    let keys: Keys =
                        [&node, &domain, &nics.keys].into_iter().flat_map(Keys::clone).collect();
                    if builds.iter().all(|known| known.keys != keys) {
                        builds.push(Build { keys, is_rare: nics.is_rare });
                    }
                }
            }
        }
        builds
    }

    fn present(&self, key: &str) -> (String, Value) {
        (key.into(), value_of(key, self.setup))
    }

    fn nodes(&self) -> Vec<Keys> {
        let mut others = self.other_boards();
        others.extend(self.other_layouts());
        let models =
            self.narrowed("node.gpu").filter(|_| self.all_assume("node.gpu")).unwrap_or_default();
        others.extend(models.iter().map(|model| keys([("node.gpu", model.clone())])));
        // Each says what it takes for every fact in which any of them differs.
        let varied = ["node.gpu", "node.gpus", "node.interconnect"];
        let varied = varied.iter().filter(|key| others.iter().any(|own| own.contains_key(**key)));
        let present: Keys = varied.map(|key| self.present(key)).collect();
        let whole = |own: Keys| {
            let mut keys = present.clone();
            // Another GPU has its own usual board.
            keys.retain(|key, _| {
                key == "node.gpu"
                    || own.get("node.gpu").is_none_or(|gpu| *gpu == self.setup.node.gpu_name)
            });
            keys.extend(own);
            keys
        };
        [Keys::new()].into_iter().chain(others).map(whole).collect()
    }

    /// Whether a node could have so many GPUs, by what is stated and by the GPUs that the runs used.
    fn may_have(&self, gpus: usize) -> bool {
        let node = &self.setup.node;
        let rails = &self.setup.rails;
        let holds = |case: &&Case| {
            !case.setup.assumes("case.gpus_per_node")
                && case.gpus.iter().all(|gpu| gpu.index() < gpus)
        };
        // A user who gives the NICs and leaves the GPUs out means the usual server.
        let is_open = self.all_assume("node.gpus")
            && (self.provenance.is_imported
                || rails.count() == 0
                || self.setup.assumes("rails.count"));
        gpus == node.gpus || (is_open && self.cases.iter().all(holds))
    }

    /// The boards on which this GPU is sold, such as four GPUs with no NVSwitch.
    fn other_boards(&self) -> Vec<Keys> {
        let node = &self.setup.node;
        let mut boards = Vec::new();
        for machine in self.catalog.machines_with(&node.gpu_name) {
            let gpus = usize::from(*machine.gpus);
            let interconnect = machine.interconnect.unwrap_or(node.gpu.interconnect);
            let is_allowed =
                interconnect == node.interconnect || self.all_assume("node.interconnect");
            if is_allowed
                && self.may_have(gpus)
                && (gpus, interconnect) != (node.gpus, node.interconnect)
            {
                let name = name_of(interconnect, &Interconnect::NAMES);
                boards.push(keys([("node.gpus", gpus.into()), ("node.interconnect", name.into())]));
            }
        }
        boards
    }

    /// Cards go into many kinds of server, which differ more than the cards do.
    fn other_layouts(&self) -> Vec<Keys> {
        let node = &self.setup.node;
        let mut layouts = Vec::new();
        if node.interconnect == Interconnect::Pcie
            && node.gpu.links.is_some()
            && self.all_assume("node.interconnect")
        {
            layouts.push(keys([("node.interconnect", "mesh".into())]));
            // Only a card with links for three peers takes a four-way bridge.
            if node.link_count() >= 18.0 && self.may_have(4) {
                layouts.push(keys([
                    ("node.interconnect", "mesh".into()),
                    ("node.gpus", 4.into()),
                    ("node.links", "full".into()),
                ]));
            }
        }
        // A matrix does not show the slots' rate, and cards often sit in older or narrower ones.
        let usual_pcie = *self.catalog.platform[&node.gpu.platform].pcie_rate;
        if self.is_imported_card() && self.is_pcie_open && node.pcie == Rate::from_gbs(usual_pcie) {
            layouts.push(keys([("node.pcie", format!("{}GB/s", usual_pcie / 2.0).into())]));
        }
        if !self.provenance.is_imported || !self.all_assume("node.tree") {
            return layouts;
        }
        let tree = |gpus: usize, per_switch: usize| {
            let all: Vec<usize> = (0..gpus).collect();
            let socket = |own: &[usize]| match per_switch {
                0 => json!(own),
                each => json!(own.chunks(each).collect::<Vec<_>>()),
            };
            let sockets: Vec<Value> = all.chunks(gpus.div_ceil(2)).map(socket).collect();
            keys([("node.gpus", gpus.into()), ("node.tree", sockets.into())])
        };
        layouts.extend([tree(node.gpus, 2), tree(node.gpus, 4)]);
        layouts.extend(
            [4, 2]
                .into_iter()
                .filter(|&gpus| gpus < node.gpus && self.may_have(gpus))
                .map(|gpus| tree(gpus, 0)),
        );
        layouts.push(keys([("node.cpu", "amd".into())]));
        layouts
    }

    fn domains(&self, gpu: &str) -> Vec<Keys> {
        let racks = self.catalog.rack_sizes(gpu);
        let open = self.cases.iter().find(|case| case.nodes > 1 && case.setup.assumes(DOMAIN));
        let is_other_gpu = gpu != self.setup.node.gpu_name && !racks.is_empty();
        let Some(case) = open.or(self.cases.first().filter(|_| is_other_gpu)) else {
            return vec![Keys::new()];
        };
        let mut sizes = vec![value_of(DOMAIN, &case.setup)];
        match self.narrowed(DOMAIN) {
            Some(narrowed) => sizes.extend_from_slice(narrowed),
            None => sizes.extend(racks.iter().chain(&[1]).map(|&nodes| Value::from(nodes))),
        }
        // Jobs mostly take a power of two of each rack's nodes.
        let job_nodes = self.cases.iter().map(|case| case.nodes).max().unwrap_or(1);
        let whole_racks: Vec<usize> =
            sizes.iter().filter_map(|nodes| Some(nodes.as_u64()? as usize)).collect();
        let parts = whole_racks
            .iter()
            .map(|nodes| 1 << nodes.max(&1).ilog2())
            .filter(|&part| part > 1 && job_nodes > part && job_nodes % part == 0);
        sizes.extend(parts.map(Value::from));
        sizes.into_iter().map(|nodes| keys([(DOMAIN, nodes)])).collect()
    }

    fn nics(&self, gpu: &str, gpus: usize) -> Vec<Build> {
        let rails = &self.setup.rails;
        let [count_is_open, rate_is_open, link_is_open] =
            NIC_KEYS.map(|key| self.setup.assumes(key));
        // In a scenario that the user wrote, the kind of link alone leaves nothing open.
        let link_is_open = link_is_open && self.provenance.is_imported;
        if rails.count() == 0 || !(count_is_open || rate_is_open || link_is_open) {
            return vec![Build { keys: Keys::new(), is_rare: false }];
        }
        let ports = rails.nics[0].ports as f64;
        let follows_gpus =
            count_is_open && self.narrowed("rails.count").is_none() && gpus != self.setup.node.gpus;
        let present = Nics {
            count: if follows_gpus { gpus } else { rails.count() },
            gbit_s: rails.rate.gbit_s() / ports,
            link: &rails.link_name,
        };
        let machines =
            self.catalog.machines_with(gpu).filter(|machine| usize::from(*machine.gpus) == gpus);
        let total = |machine: &Machine| f64::from(*machine.nics) * *machine.nic_rate;
        let usual_rate = *self.catalog.platform
            [&self.catalog.gpu.get(gpu).unwrap_or(&self.setup.node.gpu).platform]
            .usual_nic;
        let most_gbit_s = machines.clone().map(total).fold(gpus as f64 * usual_rate, f64::max);

        let mut counts = vec![present.count];
        let mut rates = vec![present.gbit_s];
        let mut links = vec![present.link];
        if count_is_open {
            match self.narrowed("rails.count") {
                Some(narrowed) => counts
                    .extend(narrowed.iter().filter_map(|count| Some(count.as_u64()? as usize))),
                None => counts
                    .extend([gpus, gpus / 2, gpus / 4, 1].into_iter().filter(|&count| count > 0)),
            }
        }
        if rate_is_open {
            match self.narrowed("rails.rate") {
                Some(narrowed) => rates.extend(
                    narrowed
                        .iter()
                        .filter_map(|own| Some(own.as_str()?.parse::<Rate>().ok()?.gbit_s())),
                ),
                None => rates.extend(
                    [usual_rate, usual_rate / 2.0, usual_rate / 4.0]
                        .into_iter()
                        .chain(machines.clone().map(|own| *own.nic_rate)),
                ),
            }
        }
        if link_is_open {
            links.push("roce");
        }
        let mut usual = Vec::new();
        for &link in &links {
            for &count in &counts {
                usual.extend(rates.iter().map(|&gbit_s| Nics { count, gbit_s, link }));
            }
        }
        // Whoever gives a rate and no count has at most one NIC for each GPU in mind.
        let takes_any_count =
            count_is_open && rate_is_open && self.narrowed("rails.count").is_none();
        let sold = machines.map(|own| Nics {
            count: usize::from(*own.nics),
            gbit_s: *own.nic_rate,
            link: &own.link,
        });
        let names_mellanox = |case: &&Case| {
            case.setup.library.env.get("NCCL_IB_HCA").is_some_and(|own| own.value.contains("mlx"))
        };
        let has_verbs = self.cases.iter().any(names_mellanox);
        let sold = sold.filter(|own| !has_verbs || ["ib", "roce"].contains(&own.link));
        usual.extend(sold.filter(|own| {
            (takes_any_count || counts.contains(&own.count))
                && rates.contains(&own.gbit_s)
                && (own.link == present.link || (link_is_open && own.link != "tcp"))
        }));
        let uses_sockets = |case: &&Case| {
            case.proven_faults.iter().any(|fault| fault.kind == FaultKind::TcpFallback)
        };
        // Servers of cards often have only the office's Ethernet.
        if self.is_imported_card() && rate_is_open && self.narrowed("rails.rate").is_none() {
            let count = counts[counts.len() - 1];
            let link = links[links.len() - 1];
            usual.extend([25.0, 10.0].map(|gbit_s| Nics { count, gbit_s, link }));
        }
        if link_is_open && count_is_open && self.cases.iter().any(uses_sockets) {
            let rates = if rate_is_open { &TCP_RATES[..] } else { &rates[..1] };
            usual.extend(rates.iter().map(|&gbit_s| Nics { count: 1, gbit_s, link: "tcp" }));
        }

        let mut rare = Vec::new();
        let more_counts = [present.count, gpus, 2 * gpus, 4 * gpus];
        let more_rates = [present.gbit_s, usual_rate, 2.0 * usual_rate];
        for &count in &more_counts[..if count_is_open { 4 } else { 1 }] {
            rare.extend(
                more_rates[..if rate_is_open { 3 } else { 1 }].iter().map(|&gbit_s| Nics {
                    count,
                    gbit_s,
                    ..present
                }),
            );
        }
        let is_beyond_sale = |own: &Nics| {
            rate_is_open
                && self.provenance.is_imported
                && own.count as f64 * own.gbit_s * ports > most_gbit_s
        };
        let build = |own: Nics, is_rare: bool| {
            let values = [
                (count_is_open, own.count.into()),
                (rate_is_open, rate(own.gbit_s)),
                (link_is_open, own.link.into()),
            ];
            let open = NIC_KEYS.iter().zip(values).filter(|(_, (is_open, _))| *is_open);
            Build {
                keys: open.map(|(key, (_, value))| (key.to_string(), value)).collect(),
                is_rare,
            }
        };
        let are_all_beyond = usual.iter().all(is_beyond_sale);
        let usual =
            usual.into_iter().map(|own| build(own, is_beyond_sale(&own) && !are_all_beyond));
        usual.chain(rare.into_iter().map(|own| build(own, true))).collect()
    }
}

impl Build {
    /// The keys that can change one case. What the case states of itself stays as it is.
    pub fn keys_for(&self, case: &Case) -> Keys {
        let setup = &case.setup;
        let mut keys = self.keys.clone();
        let has_other_gpu = keys.get("node.gpu").is_some_and(|gpu| *gpu != setup.node.gpu_name);
        keys.retain(|key, _| {
            key != DOMAIN || (case.nodes > 1 && (setup.assumes(key) || has_other_gpu))
        });
        let domain = keys
            .get(DOMAIN)
            .and_then(Value::as_u64)
            .map_or(setup.node.nvlink_domain_nodes, |nodes| nodes as usize);
        keys.retain(|key, _| {
            !key.starts_with("rails.")
                || (setup.assumes(key) && (case.nodes > domain || case.op.is_raw()))
        });
        keys
    }
}
