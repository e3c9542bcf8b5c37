//! What was written, kept so that a case can be read again under further overrides.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use super::document::{Item, Value};
use super::field::{Field, Section};
use super::job::{Job, JobSite, ReadFile};
use super::overrides::{self, Override};
use super::provenance::{CaseFiles, Provenance};
use super::{Case, FORMAT, Scenario, Setup, Variant, fault, keys};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::units::compress_hosts;
use crate::model::catalog::Catalog;

#[derive(Clone, Debug)]
pub(super) struct Template {
    pub catalog: Arc<Catalog>,
    shared: Item,
    pub cases: Vec<Item>,
    /// By case, whether the user wrote it; empty until files add to the cases.
    pub written: Vec<bool>,
    variants: Option<Item>,
    pub overrides: Vec<Override>,
    pub faults: Faults,
    /// What files showed of facts that the scenario leaves open.
    pub findings: Vec<Override>,
    pub provenance: Provenance,
    /// The likeliest values of what is not known: for the cluster, and for single cases.
    pub guesses: Vec<Override>,
    pub case_guesses: BTreeMap<usize, Vec<Override>>,
    /// Cases from files that cannot be simulated, and why.
    pub unusable: BTreeMap<usize, Error>,
}

/// Which faults the cases have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Faults {
    All,
    /// Those that a case's own log proves.
    Proven,
    None,
}

pub(super) fn parse_overrides(flag: &'static str, texts: &[String]) -> Result<Vec<Override>> {
    Ok(texts.iter().map(|text| Override::parse(flag, text)).collect::<Result<Vec<_>>>()?.concat())
}

impl Template {
    pub fn new(mut shared: Item, overrides: &[String], catalog: Arc<Catalog>) -> Result<Self> {
        let overrides = parse_overrides("--set", overrides)?;
        let cases = match shared.table_mut("")?.remove("case") {
            Some(Item { value: Value::List(cases), .. }) => Arc::unwrap_or_clone(cases),
            Some(single) => vec![single],
            None if overrides.iter().any(Override::is_for_cases) => {
                vec![Item::empty_table(&shared.origin)]
            }
            None => Vec::new(),
        };
        let variants = shared.table_mut("")?.remove("variant");
        let mut root = shared.clone();
        overrides::apply_all(&mut root, overrides.iter().filter(|o| !o.is_for_cases()))?;
        // A later format may have keys that this one lacks, so its number is looked at first.
        let format = root.table_mut("")?.get("format").cloned();
        format.iter().try_for_each(|item| check_format(Field::top("format", item)))?;
        let source = Section::open(Some(&root), &keys::TOP)?.section(&keys::SOURCE)?;
        Ok(Self {
            catalog,
            shared,
            cases,
            written: Vec::new(),
            variants,
            overrides,
            faults: Faults::All,
            findings: Vec::new(),
            provenance: Provenance::read(source)?,
            guesses: Vec::new(),
            case_guesses: BTreeMap::new(),
            unusable: BTreeMap::new(),
        })
    }

    /// The files that a case came from; none for one that the user wrote.
    pub fn files_of(&self, index: usize) -> Vec<String> {
        let files = Section::open(Some(&self.cases[index]), &keys::CASE).and_then(CaseFiles::read);
        files.map(|files| files.all()).unwrap_or_default()
    }

    pub fn hosts_of(&self, index: usize) -> Vec<String> {
        let hosts = Section::open(Some(&self.cases[index]), &keys::CASE)
            .and_then(|case| case.read("hosts", Field::hosts));
        hosts.ok().flatten().unwrap_or_default()
    }

    /// The design with its overrides, and with no case, fault or variant.
    pub fn hardware(&self) -> Result<toml::Table> {
        let mut root = self.shared.clone();
        let stated = self.overrides.iter().filter(|own| !own.is_for_cases());
        overrides::apply_all(&mut root, self.findings.iter().chain(stated))?;
        remove_faults(&mut root)?;
        let mut hardware = toml::Table::try_from(root.as_json()).expect("it was TOML");
        let settings =
            hardware.get_mut("library").and_then(|library| library.get_mut("env")?.as_table_mut());
        if let Some(settings) = settings {
            *settings = std::mem::take(settings)
                .into_iter()
                .map(|(name, value)| (name.to_uppercase(), value))
                .collect();
        }
        for (key, is_rack) in [("leaves", false), ("racks", true)] {
            let groups =
                self.provenance.host_groups.iter().filter(|group| group.is_rack == is_rack);
            let listed: Vec<_> = groups.map(|group| serde_json::json!({ "name": group.name, "hosts": compress_hosts(&group.hosts) })).collect();
            if !listed.is_empty() {
                let source = hardware.entry("source").or_insert(toml::Table::new().into());
                let source = source.as_table_mut().expect("it was read as a table");
                source.insert(key.into(), toml::Value::try_from(listed).expect("it is plain data"));
            }
        }
        Ok(hardware)
    }

    pub fn is_written(&self, index: usize) -> bool {
        let names_files = || {
            let case = Section::open(Some(&self.cases[index]), &keys::CASE);
            case.is_ok_and(|case| case.get("logs").or(case.get("tables")).is_some())
        };
        self.written.get(index).copied().unwrap_or_else(|| !names_files())
    }

    /// Lists as `assumed` each key whose value is a guess, unless one of `stated` replaces it.
    fn mark_guesses(&self, setup: &mut Setup, own_guesses: &[Override], stated: &[&Override]) {
        let guesses = self.guesses.iter().chain(own_guesses).map(Override::key);
        for key in self.provenance.guessed.iter().cloned().chain(guesses) {
            let is_fact =
                ["node.", "rails.", "library.version"].iter().any(|own| key.starts_with(own));
            if is_fact && !setup.assumes(&key) && stated.iter().all(|own| own.key() != key) {
                setup.assumed.push(key);
            }
        }
    }

    pub fn resolve(self) -> Result<Scenario> {
        let variants = self
            .variants
            .as_ref()
            .map(|list| Variant::read_all(Field::top("variant", list)))
            .transpose()?
            .unwrap_or_default();
        let mut root = self.shared.clone();
        let stated: Vec<&Override> = self.overrides.iter().filter(|o| !o.is_for_cases()).collect();
        let all = self.findings.iter().chain(&self.guesses).chain(stated.iter().copied());
        let resized = overrides::apply_all(&mut root, all)?;
        let top = Section::open(Some(&root), &keys::TOP)?;
        top.section(&keys::JOB)?;
        let health = top.section(&keys::SOURCE)?.read("health", Field::text)?;
        let mut setup = Setup::read(&root, resized, &self.catalog)?;
        self.mark_guesses(&mut setup, &[], &stated);
        let mut cases = Vec::new();
        let mut setups = BTreeMap::new();
        for index in 0..self.cases.len() {
            let case = match self.unusable.get(&index) {
                Some(error) => Err(error.clone()),
                None => self.case_among(index, &[], &[], &mut setups),
            };
            match case {
                Err(error)
                    if error.kind() != ErrorKind::Unsupported
                        && self.files_of(index).is_empty() =>
                {
                    return Err(error);
                }
                case => cases.push(case),
            }
        }
        check_faulty_nodes(&cases)?;
        Ok(Scenario {
            name: top.read("name", Field::text)?,
            health,
            setup,
            cases,
            variants,
            template: self,
        })
    }

    pub fn has_job(&self) -> bool {
        Section::open(Some(&self.shared), &keys::TOP).is_ok_and(|top| top.get("job").is_some())
    }

    /// Under these overrides, in place of its own.
    pub fn job(&self, overrides: Vec<Override>, read_file: ReadFile) -> Result<Option<Job>> {
        if !self.has_job() && overrides.iter().all(|own| !own.key().starts_with("job")) {
            return Ok(None);
        }
        let (Some(table), site) = self.job_site(overrides)? else { return Ok(None) };
        let job = Job::read(&table, site, &self.catalog, read_file);
        job.map(Some).map_err(|error| error.at(&table.origin))
    }

    /// With the `[job]` table, if there is one.
    pub fn job_site(&self, overrides: Vec<Override>) -> Result<(Option<Item>, JobSite)> {
        let mut template = Self { overrides, ..self.clone() };
        let cases = (0..self.cases.len()).filter(|&index| self.is_written(index));
        let cases = cases.map(|index| template.case(index, &[], &[])).collect::<Result<_>>()?;
        template.overrides.retain(|own| !own.is_for_cases());
        let mut root = self.shared.clone();
        overrides::apply_all(&mut root, &template.overrides)?;
        let table = root.table_mut("")?.get("job").cloned();
        let origin = table.as_ref().map_or(&root.origin, |table| &table.origin);
        template.cases =
            vec![Item::from_json(&serde_json::json!({ "nodes": 1, "size": 1 }), origin)];
        template.case_guesses.clear();
        let site = JobSite::read(table.as_ref(), template.case(0, &[], &[])?, cases)?;
        Ok((table, site))
    }

    pub fn case(&self, index: usize, variant: &[Override], further: &[Override]) -> Result<Case> {
        self.case_among(index, variant, further, &mut BTreeMap::new())
    }

    /// `setups` are those of earlier cases, by their own keys. Thousands of logs have a few between them.
    fn case_among(
        &self,
        index: usize,
        variant: &[Override],
        further: &[Override],
        setups: &mut BTreeMap<String, Setup>,
    ) -> Result<Case> {
        let item = &self.cases[index];
        let written = Section::open(Some(item), &keys::CASE)?;
        let mut own = Vec::new();
        for (key, prefix) in [("env", "library.env"), ("set", "")] {
            if let Some(field) = written.get(key) {
                field.table()?;
                own.extend(Override::under(prefix, field.item));
            }
        }
        let mut root = self.shared.clone();
        root.table_mut("")?.insert("case".into(), item.clone());
        let stated: Vec<&Override> = own.iter().chain(variant).chain(&self.overrides).collect();
        let own_guesses = self.case_guesses.get(&index).map_or(&[][..], Vec::as_slice);
        let all = self.findings.iter().chain(&self.guesses).chain(&own).chain(own_guesses);
        let resized = overrides::apply_all(&mut root, all.chain(variant).chain(&self.overrides))?;
        if self.faults != Faults::All {
            remove_faults(&mut root)?;
        }
        let resized = overrides::apply_all(&mut root, further)? || resized;
        let top = Section::open(Some(&root), &keys::TOP)?;
        let own_keys =
            [&own[..], own_guesses].map(|all| Vec::from_iter(all.iter().map(Override::as_json)));
        let setup_key = serde_json::json!(own_keys).to_string();
        let setup = match setups.entry(setup_key.clone()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => {
                let mut setup = Setup::read(&root, resized, &self.catalog)?;
                self.mark_guesses(&mut setup, own_guesses, &stated);
                place.insert(setup).clone()
            }
        };
        let mut case = Case::read(index, top.section(&keys::CASE)?, &item.origin, setup)
            .map_err(|e| e.at(&item.origin))?;
        case.is_written = self.is_written(index);
        case.setup_key = setup_key;
        if self.faults != Faults::None {
            case.setup.faults.extend(case.proven_faults.iter().cloned());
        }
        Ok(case)
    }
}

fn remove_faults(root: &mut Item) -> Result<()> {
    let root = root.table_mut("")?;
    root.remove("fault");
    if let Some(fabric) = root.get_mut("fabric") {
        fabric.table_mut("fabric")?.retain(|key, _| !fault::RANDOM_KEYS.contains(&key.as_str()));
    }
    Ok(())
}

/// A case may be too small to meet a fault, but one that no case could meet is a mistake.
pub(super) fn check_faulty_nodes(cases: &[Result<Case>]) -> Result<()> {
    let cases = || cases.iter().flatten();
    let named: usize = cases()
        .filter(|case| case.hosts.is_some() && case.is_concurrent())
        .map(|case| case.nodes)
        .sum();
    let largest = cases()
        .map(|case| case.nodes + if case.wants_servers() { case.servers } else { 0 })
        .fold(named, usize::max);
    for case in cases() {
        let nodes = case.setup.fabric.nodes.unwrap_or(largest);
        if let Some((node, fault)) = case
            .setup
            .faults
            .iter()
            .find_map(|fault| Some((fault.node().filter(|&node| node >= nodes)?, fault)))
        {
            let message = format!(
                "the fault is on node {node}, but the fabric has {nodes} nodes; set `fabric.nodes`"
            );
            return Err(Error::bad_input(message).at(&fault.origin));
        }
    }
    Ok(())
}

fn check_format(field: Field) -> Result<()> {
    match field.count(1..=usize::MAX)? {
        FORMAT => Ok(()),
        later => Err(field.error(format!(
            "is {later}, but this railcast reads format {FORMAT}; install a newer one"
        ))),
    }
}
