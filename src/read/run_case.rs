//! Makes a case of one run, with all that the run shows of itself.

use super::cases::KnownCluster;
use super::draft::{Draft, RunIdentity};
use super::faults::proven_by;
use super::found::{Bus, Env, FactTopic, Found, LoggedRun, RunFacts};
use super::products::model_named;
use super::sheet::{ScenarioDraft, env_table, listed, quoted};
use crate::base::error::excerpt;
use crate::model::catalog::Gpu;
use crate::model::operation::Op;
use crate::model::scenario::{Buffers, FaultKind, LaunchStyle, MAX_SIZE};

/// With fewer GPUs on a node, NCCL may have no NVLS though the hardware does.
const MIN_NVLS_GPUS: usize = 3;

/// What the other files say that bears on a run.
pub struct RunContext<'a> {
    site: &'a KnownCluster<'a>,
    /// Debug logs that hold no table, as `NCCL_DEBUG_FILE` leaves them, unless some run has its own.
    separate_logs: Vec<(&'a Found, &'a RunFacts)>,
    /// The settings of a job script.
    script: Option<&'a Env>,
    some_run_has_nvls: bool,
    some_run_names_the_gpu: bool,
}

impl<'a> RunContext<'a> {
    pub fn new(files: &'a [Found], site: &'a KnownCluster<'a>) -> Self {
        let runs = || files.iter().flat_map(|found| &found.runs);
        let has_own_logs = runs().any(|run| run.facts.has_debug);
        let separate = files.iter().filter(|found| found.runs.is_empty() && !has_own_logs);
        Self {
            site,
            separate_logs: separate
                .filter_map(|found| Some((found, &found.log.as_ref()?.jobs)))
                .collect(),
            script: files.iter().map(|found| &found.script_env).find(|env| !env.is_empty()),
            some_run_names_the_gpu: site.gpu.is_some()
                && runs()
                    .filter_map(|run| run.product.as_ref())
                    .any(|product| model_named(product, site.catalog) == site.gpu),
            some_run_has_nvls: runs().any(|run| run.facts.has_nvls == Some(true)),
        }
    }

    /// A run's facts, and the file that their lines are in.
    fn facts(&self, run: &LoggedRun, found: &'a Found) -> (RunFacts, &'a Found) {
        let is_of_run =
            |facts: &RunFacts| facts.communicator.is_none_or(|own| Some(own.ranks) == run.ranks);
        let Some(&(log, facts)) = self.separate_logs.iter().find(|own| is_of_run(own.1)) else {
            return (run.facts.clone(), found);
        };
        let mut facts = facts.clone();
        facts.env.extend(run.facts.env.clone());
        facts.version = run.facts.version.clone().or(facts.version);
        (facts, log)
    }

    pub fn case_of(&self, run: &LoggedRun, found: &'a Found, sheet: &mut ScenarioDraft) -> Draft {
        let (facts, facts_file) = self.facts(run, found);
        let mut draft = Draft::new(self.shape(run, &facts, &found.source, sheet));
        draft.logs.push(found.source.clone());
        draft.rows.clone_from(&run.rows);
        draft.failure.clone_from(&run.failure);
        draft.error.clone_from(&run.error);
        draft.caveats.clone_from(&run.caveats);
        draft.sizes.extend(run.largest.filter(|&size| size <= MAX_SIZE));
        draft.has_run = true;
        let is_amd = run.product.as_ref().is_some_and(|name| name.contains("AMD"));
        draft.is_skewed_by_default = run.op == Op::AllToAllV
            && run.library.is_none()
            && facts.library != Some("rccl")
            && !is_amd;
        let setting = &mut draft.setting;
        setting.keys.extend(run.data_type.as_ref().map(|name| ("dtype", quoted(name))));
        setting.keys.extend(run.operator.as_ref().map(|name| ("redop", quoted(name))));
        add_launch_style(run.launch, setting);
        setting.set.extend(run.library.map(|name| ("library.name", quoted(name))));
        self.add_gpu(run, found, &mut draft, sheet);
        self.add_own_facts(&facts, facts_file, &mut draft);
        self.add_other_readings(run, &facts, &mut draft);
        draft
    }

    /// Its operation, nodes and GPUs.
    fn shape(
        &self,
        run: &LoggedRun,
        facts: &RunFacts,
        source: &str,
        sheet: &mut ScenarioDraft,
    ) -> RunIdentity {
        let site = self.site;
        let ranks = run.ranks.unwrap_or_else(|| {
            sheet.warn(format!("{}: a run does not show its ranks, and is taken to be on one whole node; give its whole output", excerpt(source)));
            site.gpus
        });
        let nodes = known_nodes(run, facts).unwrap_or_else(|| {
            let nodes = ranks.div_ceil(site.gpus);
            if run.ranks > Some(1) {
                sheet.warn(format!(
                    "{}: its hosts are not listed, so {ranks} ranks are taken as {nodes} x {}",
                    excerpt(source),
                    ranks / nodes
                ));
            }
            nodes
        });
        let gpus = ranks.div_ceil(nodes);
        let hosts = if run.hosts.len() == nodes { run.hosts.clone() } else { Vec::new() };
        let mut setting = RunIdentity::new(run.op, nodes, gpus, hosts);
        setting.use_gpus = self.gpus_used(run).filter(|list| list.len() == gpus);
        if nodes * gpus != ranks {
            setting.unusable =
                Some(format!("its {ranks} ranks are not spread evenly over {nodes} nodes"));
        }
        setting
    }

    /// Visible devices are numbered from 0, whichever they are, so their buses tell best.
    fn gpus_used(&self, run: &LoggedRun) -> Option<Vec<usize>> {
        let by_bus = |bus: Bus| {
            self.site
                .buses
                .iter()
                .position(|own| *own == bus || (bus.domain == 0 && own.number == bus.number))
        };
        let by_buses: Option<Vec<usize>> =
            run.devices.iter().map(|device| by_bus(device.1?)).collect();
        let numbers: Vec<usize> = run.devices.iter().map(|device| device.0).collect();
        let skips_some = numbers.iter().any(|&number| number >= numbers.len());
        let by_buses = by_buses.filter(|gpus| !gpus.is_empty());
        let mut gpus = run.gpus.clone().or(by_buses).or(skips_some.then_some(numbers))?;
        gpus.sort();
        gpus.dedup();
        gpus.iter().all(|&gpu| gpu < self.site.gpus).then_some(gpus)
    }

    /// A run on another GPU is of another cluster, of which nothing that describes this one holds.
    fn add_gpu(
        &self,
        run: &LoggedRun,
        found: &Found,
        draft: &mut Draft,
        sheet: &mut ScenarioDraft,
    ) {
        let site = self.site;
        let (Some(product), Some(own)) = (&run.product, site.gpu) else { return };
        let model = match model_named(product, site.catalog) {
            Some(model) if model != own => model,
            None if self.some_run_names_the_gpu && !product.is_empty() => {
                let why = format!(
                    "it was run on {}, which has no model; describe it in a folder for --models",
                    excerpt(product)
                );
                draft.setting.unusable.get_or_insert(why);
                return;
            }
            _ => return,
        };
        let [theirs, ours] = [model, own].map(|name| &site.catalog.gpu[name]);
        let links = |gpu: &Gpu| {
            (
                gpu.family.clone(),
                gpu.interconnect,
                gpu.platform.clone(),
                gpu.links.as_ref().map(|links| **links),
            )
        };
        let is_alike = links(theirs) == links(ours);
        if site.is_undescribed && !site.is_gpu_overridden && !is_alike {
            let set = &mut draft.setting.set;
            set.insert("node.gpu", quoted(model));
            set.insert(
                "node.gpus",
                usize::from(*theirs.per_node).max(draft.setting.gpus).to_string(),
            );
            if site.rack_nodes > 1 && site.catalog.rack_sizes(model).is_empty() {
                set.insert("node.nvlink_domain_nodes", "1".into());
            }
            draft.setting.use_gpus = None;
            draft.read.insert("node.gpu", found.place_of(FactTopic::Gpu));
            return;
        }
        let why = format!("was run on {}, but the scenario's GPU is {own}", excerpt(product));
        if is_alike || site.is_gpu_overridden {
            sheet.warn(format!("{} {why}", excerpt(&found.source)));
        } else {
            draft.setting.unusable.get_or_insert(format!("it {why}"));
        }
    }

    fn add_own_facts(&self, facts: &RunFacts, file: &Found, draft: &mut Draft) {
        let site = self.site;
        let setting = &mut draft.setting;
        setting.env = facts.env.clone();
        if !facts.env.is_empty() {
            draft.read.insert("library.env", file.place(facts.env_line));
        }
        if let Some(version) =
            facts.version.as_ref().filter(|own| site.version.as_ref() != Some(own))
        {
            setting.set.insert("library.version", quoted(version));
            draft.read.insert("library.version", file.place(facts.version_line));
        }
        if let Some(fault) = proven_by(facts).filter(|_| setting.nodes > 1 && site.has_rdma) {
            setting.faults.push(fault);
            draft.read.insert(fault.name(), file.place(facts.connection_line));
        }
        if let Some(nodes) = self.domain(facts, setting) {
            setting.set.insert("node.nvlink_domain_nodes", nodes.to_string());
            if nodes > 1 {
                setting.set.insert("node.interconnect", quoted("nvswitch"));
            }
            draft.read.insert("node.nvlink_domain_nodes", file.place(facts.domain_line));
        }
        let chose_no_nvls = setting
            .env
            .keys()
            .any(|name| name == "NCCL_NVLS_ENABLE" || name.starts_with("NCCL_TESTS_SPLIT"));
        if facts.has_nvls == Some(false)
            && site.has_nvls
            && setting.gpus >= MIN_NVLS_GPUS
            && !chose_no_nvls
        {
            let place = file.place(facts.nvls_line);
            if self.some_run_has_nvls {
                setting.faults.push(FaultKind::NvlsOff);
                draft.read.insert("nvls-off", place);
            } else {
                setting.env.insert("NCCL_NVLS_ENABLE".into(), "0".into());
                if setting.op == Op::AllReduce {
                    draft.caveats.push("its log shows no NVLS, so it is judged without; if these GPUs share an NVSwitch, NVLS would be faster".into());
                }
                draft.read.entry("library.env").or_insert(place);
            }
        }
    }

    /// The nodes that shared NVLink in a run, where its log says more than the scenario.
    fn domain(&self, facts: &RunFacts, setting: &RunIdentity) -> Option<usize> {
        let site = self.site;
        let domains = facts.communicator.map(|own| own.nodes).or(facts.uses_mnnvl.then_some(1))?;
        if setting.nodes == 1 {
            None
        } else if !facts.uses_mnnvl || domains >= setting.nodes {
            // Against a stated domain, a run that did not use it is slow.
            (site.stated_domain.is_none() && site.rack_nodes > 1).then_some(1)
        } else if domains == 1 {
            let is_known = site.stated_domain >= Some(setting.nodes);
            (!is_known).then_some(setting.nodes.max(site.rack_nodes))
        } else {
            let largest = facts.communicator.map_or(0, |own| own.local_ranks / setting.gpus);
            Some(largest.max(setting.nodes.div_ceil(domains)))
        }
    }

    /// What else the run may have been, where its file does not say.
    fn add_other_readings(&self, run: &LoggedRun, facts: &RunFacts, draft: &mut Draft) {
        let site = self.site;
        let RunIdentity { nodes, gpus, .. } = draft.setting;
        let readings = &mut draft.plausible;
        readings.extend(run.other_ops.iter().map(|op| format!("{{ op = {} }}", quoted(op.name()))));
        let shape =
            |nodes: usize, gpus: usize| format!("{{ nodes = {nodes}, gpus_per_node = {gpus} }}");
        if run.ranks.is_none() {
            readings.extend([shape(2, gpus), shape(2, 1)]);
        } else if known_nodes(run, facts).is_none()
            && gpus % 2 == 0
            && (nodes == 1 || !site.is_counted)
        {
            readings.push(shape(2 * nodes, gpus / 2));
        }
        let beside_nics = site.gpus_beside_nics(gpus);
        if nodes > 1
            && draft.setting.use_gpus.is_none()
            && !beside_nics.iter().copied().eq(0..beside_nics.len())
        {
            readings.push(format!("{{ use_gpus = {} }}", listed(beside_nics)));
        }
        let shows_settings = facts.has_debug || !facts.env.is_empty();
        let own = Some(&run.uncertain_env).filter(|env| !env.is_empty());
        if let Some(env) = own.or(self.script.filter(|_| !shows_settings)) {
            readings.push(format!("{{ env = {} }}", env_table(env)));
        }
    }
}

fn add_launch_style(launch: LaunchStyle, setting: &mut RunIdentity) {
    // An excerpt of a log may have fewer ranks than its header says.
    if launch.gpus_per_thread > 1 && setting.gpus.is_multiple_of(launch.gpus_per_thread) {
        setting.keys.push(("gpus_per_thread", launch.gpus_per_thread.to_string()));
    }
    if launch.uses_cuda_graphs {
        setting.keys.push(("cuda_graphs", "true".into()));
    }
    if launch.buffers != Buffers::Plain {
        setting.keys.push(("buffers", quoted(launch.buffers.name())));
    }
}

fn known_nodes(run: &LoggedRun, facts: &RunFacts) -> Option<usize> {
    let by_log = facts.communicator.filter(|own| !facts.uses_mnnvl && Some(own.ranks) == run.ranks);
    let by_hosts = Some(run.hosts.len()).filter(|&hosts| hosts > 0);
    // Pods on one machine have names of their own, so NCCL's count comes before the names.
    run.nodes.or(by_log.map(|own| own.nodes)).or(by_hosts)
}
