//! Text and overrides become a checked, immutable [`Scenario`].

mod case;
mod division;
mod document;
mod fabric;
mod fault;
mod field;
pub mod job;
mod keys;
mod launch;
mod library;
mod machine;
mod node;
mod overrides;
mod presets;
mod prices;
mod provenance;
mod rails;
mod schema;
mod setup;
mod split;
mod template;
mod transport;
mod tree;
mod variant;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use case::{CUT_SHORT, Case, RawFlow, Shortcuts, Statistic};
pub use division::{MATRIX_VARIABLE, SKEW_VARIABLE};
pub use fabric::{CableSpec, EndSpec, FabricSpec, Placement, PortBuffer, Routing, Tier, Topology};
pub use fault::{Amount, Fault, FaultKind, FaultTarget, Trouble};
pub use field::{MAX_SIZE, parse_size};
pub use launch::{Buffers, LaunchStyle};
pub use library::{HcclEngine, LibraryKind, LibrarySpec, PlainCosts, Setting};
pub use node::{CpuKind, MAX_PER_NODE, NodeSpec};
pub use overrides::{Keys, keys, overrides};
pub use prices::{PartFigures, PriceList, read_prices};
pub use provenance::{HostGroup, LoggedError, Provenance};
pub use rails::{LinkKind, Nic, Rails};
pub use schema::schema;
pub use setup::Setup;
pub use split::RankSplit;
pub use transport::{
    AcrossPlanes, Dcqcn, Depth, FlowControl, Hpcc, MAX_VIRTUAL_LANES, PathChoice, Rccc, Recovery,
    RttRule, Rule, Streams, Swift, Transport,
};
pub use tree::{Holds, PcieBranch};
pub use variant::Variant;

use crate::base::error::{Error, Result};
use crate::model::catalog::Catalog;
use document::{Item, Origin};
use overrides::Override;
use template::{Faults, Template, check_faulty_nodes, parse_overrides};

pub const FORMAT: usize = 1;
pub const MAX_GPUS: usize = 1 << 20;
/// The settings of nccl-tests itself, which shape a case under any library.
pub const BENCHMARK_VARIABLES: [&str; 4] =
    [split::VARIABLES[0], split::VARIABLES[1], SKEW_VARIABLE, MATRIX_VARIABLE];
/// The settings that switch off multi-node NVLink, and Data Direct.
pub const HARDWARE_VARIABLES: [&str; 2] = ["NCCL_MNNVL_ENABLE", "NCCL_IB_DATA_DIRECT"];

#[derive(Clone, Debug)]
pub struct Scenario {
    pub name: Option<String>,
    pub health: Option<String>,
    /// The cluster before any case's own `set`.
    pub setup: Setup,
    /// An error here is for a case that is unsupported, or that came from a file and cannot be used.
    pub cases: Vec<Result<Case>>,
    pub variants: Vec<Variant>,
    template: Template,
}

impl Scenario {
    /// Reads a scenario. `file_name` is for messages, and each override is `KEY=VALUE`.
    pub fn read(
        file_name: &str,
        text: &str,
        overrides: &[String],
        catalog: Arc<Catalog>,
    ) -> Result<Self> {
        document::parse(file_name, text)
            .and_then(|root| Template::new(root, overrides, catalog))
            .and_then(Template::resolve)
            .map_err(|e| e.at(&file_name))
    }

    pub fn catalog(&self) -> &Catalog {
        &self.template.catalog
    }

    pub fn provenance(&self) -> &Provenance {
        &self.template.provenance
    }

    pub fn has_job(&self) -> bool {
        self.template.has_job()
    }

    pub fn has_overrides(&self) -> bool {
        !self.template.overrides.is_empty()
    }

    pub fn overrides_hardware(&self) -> bool {
        self.template.overrides.iter().any(|own| !own.key().starts_with("job."))
    }

    /// Whether the command line sets a key.
    pub fn is_overridden(&self, key: &str) -> bool {
        self.template.overrides.iter().any(|own| own.key() == key)
    }

    /// The cases from files that cannot be used: each one's place, its files and the reason.
    pub fn unusable_cases(&self) -> Vec<(usize, Vec<String>, &Error)> {
        let errors = self
            .cases
            .iter()
            .enumerate()
            .filter_map(|(index, case)| Some((index, case.as_ref().err()?)));
        let with_files = errors.map(|(index, error)| (index, self.template.files_of(index), error));
        with_files.filter(|(_, files, _)| !files.is_empty()).collect()
    }

    /// The hosts that a case names, though it may be one that cannot be used.
    pub fn hosts_named_by(&self, index: usize) -> Vec<String> {
        self.template.hosts_of(index)
    }

    /// The design as TOML, with its overrides and with no case.
    pub fn hardware(&self) -> Result<toml::Table> {
        self.template.hardware()
    }

    /// Another scenario with the same catalog. Messages name it by its `purpose`.
    pub fn sibling(&self, purpose: &'static str, document: &toml::Table) -> Result<Self> {
        let root = Item::from_json(&serde_json::json!(document), &Origin::Generated(purpose));
        Template::new(root, &[], self.template.catalog.clone())?.resolve()
    }

    /// The places of the cases, but for those from files that cannot be used.
    fn usable_places(&self) -> impl Iterator<Item = usize> {
        (0..self.cases.len())
            .filter(|&index| self.cases[index].is_ok() || self.template.files_of(index).is_empty())
    }

    /// Every case, or the reason why one that the user wrote cannot be run. A case from a file hides no other.
    pub fn runnable_cases(&self) -> Result<Vec<&Case>> {
        if self.cases.is_empty() {
            return Err(Error::bad_input(
                "there is nothing to predict; add a [[case]] with an `op`, `nodes` and a `size`",
            ));
        }
        let usable =
            self.usable_places().map(|index| self.cases[index].as_ref().map_err(Error::clone));
        let cases: Vec<&Case> = usable.collect::<Result<_>>()?;
        if cases.is_empty() {
            let (_, files, error) = self.unusable_cases().swap_remove(0);
            return Err(Error::bad_input(error.message()).at(&files.join(", ")));
        }
        Ok(cases)
    }

    /// The cases that run at once with this one, itself included, in the file's order.
    pub fn concurrent_with<'a>(&'a self, case: &'a Case) -> Vec<&'a Case> {
        match case.together {
            None => vec![case],
            Some(_) => {
                let others =
                    self.cases.iter().flatten().filter(|other| other.together == case.together);
                others.map(|other| if other.index == case.index { case } else { other }).collect()
            }
        }
    }

    /// The cluster as it was designed: with no fault.
    pub fn without_faults(&self) -> Self {
        let mut design = self.clone();
        for case in design.cases.iter_mut().flatten() {
            case.setup.faults.clear();
        }
        design.template.faults = Faults::None;
        design
    }

    /// The design, in which a what-if keeps the faults that a case's own log proves.
    pub fn with_proven_faults(&self) -> Self {
        let mut design = self.without_faults();
        design.template.faults = Faults::Proven;
        design
    }

    /// With likelier values for what it assumes: for the cluster, and for single cases.
    pub fn with_guesses(&self, shared: &Keys, by_case: &BTreeMap<usize, Keys>) -> Result<Self> {
        let mut template = self.template.clone();
        template.guesses.extend(Override::of_keys("the guess", shared));
        for (&index, own) in by_case {
            let guesses = template.case_guesses.entry(index).or_default();
            guesses.extend(Override::of_keys("the guess", own));
        }
        template.resolve()
    }

    /// With what files show of facts that it leaves open: each key, its value and its place.
    pub fn with_findings(&self, findings: &[(&str, String, String)]) -> Result<Self> {
        let mut template = self.template.clone();
        for (key, value, place) in findings {
            let finding = keys([(key, value.as_str().into())]);
            template.findings.extend(Override::of_keys("the finding", &finding));
            template.provenance.read.insert((*key).into(), place.clone());
        }
        template.resolve()
    }

    /// With the leaves and racks that a file names, unless it lists its own.
    pub fn with_host_groups(mut self, groups: impl Iterator<Item = HostGroup>) -> Self {
        let own = &mut self.template.provenance.host_groups;
        if own.is_empty() {
            own.extend(groups);
        }
        self
    }

    /// Leaves out a case from a file, which cannot be simulated.
    pub fn set_aside(&mut self, index: usize, why: Error) {
        self.cases[index] = Err(why.clone());
        self.template.unusable.insert(index, why);
    }

    /// With other cases. Each is some keys as TOML, named for messages, over those of a present case if one is given.
    pub fn with_cases(&self, changes: Vec<(Option<usize>, String, String)>) -> Result<Self> {
        let case = |(base, name, text): (Option<usize>, String, String)| {
            let change = document::parse(&name, &text)?;
            let Some(mut case) = base.map(|base| self.template.cases[base].clone()) else {
                return Ok(change);
            };
            let keys = Override::under("", &change);
            // A measurement from a file takes the place of one that was typed.
            if keys.iter().any(|key| key.is("measured_us") || key.is("failed")) {
                case.table_mut("case")?.remove("measured_gbs");
            }
            // What a run shows of itself also takes the place of what was typed.
            if let Some(typed) = case.table_mut("case")?.get_mut("set") {
                typed
                    .table_mut("set")?
                    .retain(|name, _| keys.iter().all(|key| key.key() != format!("set.{name}")));
            }
            overrides::apply_all(&mut case, &keys).map(|_| case)
        };
        let is_written = |change: &(Option<usize>, _, _)| {
            change.0.is_some_and(|base| self.template.is_written(base))
        };
        let written = changes.iter().map(is_written).collect();
        self.with_case_items(changes.into_iter().map(case).collect::<Result<_>>()?, written)
    }

    fn with_case_items(&self, cases: Vec<Item>, written: Vec<bool>) -> Result<Self> {
        let mut template = self.template.clone();
        template.cases = cases;
        template.written = written;
        template.case_guesses.clear();
        template.unusable.clear();
        template.resolve()
    }

    /// With these keys as its only case. Messages name that by its `purpose`.
    pub fn with_one_case(&self, purpose: &'static str, case: &serde_json::Value) -> Result<Self> {
        self.with_case_items(vec![Item::from_json(case, &Origin::Generated(purpose))], vec![false])
    }

    /// Its `[job]`, if it has one, under a variant and the `KEY=VALUE` that were typed after `--vary`.
    pub fn job_under(
        &self,
        variant: Option<&Variant>,
        varied: &[String],
        read_file: job::ReadFile,
    ) -> Result<Option<job::Job>> {
        let variant = variant.map_or(&[][..], |own| &own.overrides);
        let overrides =
            [variant, &self.template.overrides, &parse_overrides("--vary", varied)?].concat();
        self.template.job(overrides, read_file)
    }

    /// The same as its file has it, with no override.
    pub fn job_as_written(&self, read_file: job::ReadFile) -> Result<Option<job::Job>> {
        self.template.job(Vec::new(), read_file)
    }

    /// Where a traced job is replayed.
    pub fn job_site(&self) -> Result<job::JobSite> {
        Ok(self.template.job_site(self.template.overrides.clone())?.1)
    }

    /// With one plain case and no fault, for a what-if to make any run of.
    pub fn probe(&self) -> Result<Self> {
        self.without_faults().with_one_case("a trial", &serde_json::json!({ "nodes": 1 }))
    }

    /// One case as it would be with further keys. They may add faults to a design.
    pub fn case_with(&self, index: usize, keys: &Keys) -> Result<Case> {
        self.template.case(index, &[], &Override::of_keys("--set", keys))
    }

    /// Every case as it would be with further keys.
    pub fn cases_with(&self, keys: &Keys) -> Result<Vec<Case>> {
        self.cases_overridden(&[], &Override::of_keys("--set", keys))
    }

    /// Every case under a variant, and under the `KEY=VALUE` that the user typed after `--vary`.
    pub fn cases_under(&self, variant: Option<&Variant>, varied: &[String]) -> Result<Vec<Case>> {
        let variant = variant.map_or(&[][..], |own| &own.overrides);
        self.cases_overridden(variant, &parse_overrides("--vary", varied)?)
    }

    fn cases_overridden(&self, variant: &[Override], further: &[Override]) -> Result<Vec<Case>> {
        let cases: Vec<Result<Case>> =
            self.usable_places().map(|index| self.template.case(index, variant, further)).collect();
        check_faulty_nodes(&cases)?;
        cases.into_iter().collect()
    }
}
