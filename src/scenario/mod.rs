//! Text and overrides become a checked, immutable [`Scenario`].

mod case;
mod division;
mod document;
mod fabric;
mod fault;
mod field;
mod keys;
mod library;
mod node;
mod overrides;
mod prices;
mod rails;
mod schema;
mod setup;
mod split;
mod transport;
mod tree;
mod variant;

use std::sync::Arc;

pub use case::{Case, RawFlow, Shortcuts, Statistic};
pub use fabric::{CableSpec, EndSpec, FabricSpec, Placement, Routing, Topology};
pub use fault::{Amount, Fault, Target, Trouble};
pub use field::{MAX_SIZE, parse_size};
pub use library::{HcclEngine, LibrarySpec, Setting};
pub use node::{MAX_PER_NODE, NodeSpec};
pub use prices::{PriceList, read_prices};
pub use rails::{Nic, Rails};
pub use schema::schema;
pub use setup::Setup;
pub use transport::{Congestion, Dcqcn, FlowControl, Streams, Transport};
pub use tree::{Branch, Holds};
pub use variant::Variant;

use crate::catalog::Catalog;
use crate::error::{Error, ErrorKind, Result};
use document::{Item, Value};
use field::{Field, Section};
use overrides::Override;

pub const FORMAT: usize = 1;
pub const MAX_GPUS: usize = 1 << 20;
/// The settings of nccl-tests itself, which shape a case under any library.
pub const BENCHMARK_VARIABLES: [&str; 3] =
    [split::VARIABLES[0], split::VARIABLES[1], division::SKEW_VARIABLE];

#[derive(Clone, Debug)]
pub struct Scenario {
    pub name: Option<String>,
    pub health: Option<String>,
    /// The cluster before any case's own `set`.
    pub setup: Setup,
    /// An error here is always of the kind [`ErrorKind::Unsupported`].
    pub cases: Vec<Result<Case>>,
    pub variants: Vec<Variant>,
    template: Template,
}

/// What was written, kept so that a case can be read again under further overrides.
#[derive(Clone, Debug)]
struct Template {
    catalog: Arc<Catalog>,
    shared: Item,
    cases: Vec<Item>,
    variants: Option<Item>,
    overrides: Vec<Override>,
    faults: bool,
}

impl Scenario {
    /// Reads a scenario. `file_name` is for messages, and each override is `KEY=VALUE`.
    pub fn read(
        file_name: &str,
        text: &str,
        overrides: &[String],
        catalog: Arc<Catalog>,
    ) -> Result<Self> {
        Template::new(file_name, text, overrides, catalog)?.resolve().map_err(|e| e.at(&file_name))
    }

    pub fn catalog(&self) -> &Catalog {
        &self.template.catalog
    }

    /// Every case, or the reason why one of them cannot be run.
    pub fn runnable_cases(&self) -> Result<Vec<&Case>> {
        if self.cases.is_empty() {
            return Err(Error::bad_input(
                "there is nothing to predict; add a [[case]] with an `op`, `nodes` and a `size`",
            ));
        }
        self.cases.iter().map(|case| case.as_ref().map_err(Error::clone)).collect()
    }

    /// The cases that run at once with this one, itself included, in the file's order.
    pub fn company<'a>(&'a self, case: &'a Case) -> Vec<&'a Case> {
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
        design.cases.iter_mut().flatten().for_each(|case| case.setup.faults.clear());
        design.template.faults = false;
        design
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
            overrides::apply_all(&mut case, &keys).map(|_| case)
        };
        Template {
            cases: changes.into_iter().map(case).collect::<Result<_>>()?,
            ..self.template.clone()
        }
        .resolve()
    }

    /// With one plain case and no fault, for overrides to make any run of.
    pub fn probe(&self) -> Result<Self> {
        self.without_faults().with_cases(vec![(None, "a trial".into(), "nodes = 1".into())])
    }

    /// One case as it would be with further `KEY=VALUE` overrides. They may add faults to a design.
    pub fn what_if(&self, index: usize, overrides: &[String]) -> Result<Case> {
        self.template.case(index, &[], &parse_overrides("--set", overrides)?)
    }

    /// Every case under a variant, and under further overrides, which messages put down to `--vary`.
    pub fn cases_under(
        &self,
        variant: Option<&Variant>,
        overrides: &[String],
    ) -> Result<Vec<Case>> {
        let (variant, further) =
            (variant.map_or(&[][..], |own| &own.overrides), parse_overrides("--vary", overrides)?);
        let cases: Vec<Result<Case>> = (0..self.cases.len())
            .map(|index| self.template.case(index, variant, &further))
            .collect();
        check_faulty_nodes(&cases)?;
        cases.into_iter().collect()
    }
}

fn parse_overrides(flag: &'static str, texts: &[String]) -> Result<Vec<Override>> {
    Ok(texts.iter().map(|text| Override::parse(flag, text)).collect::<Result<Vec<_>>>()?.concat())
}

impl Template {
    fn new(
        file_name: &str,
        text: &str,
        overrides: &[String],
        catalog: Arc<Catalog>,
    ) -> Result<Self> {
        let mut shared = document::parse(file_name, text)?;
        let overrides = parse_overrides("--set", overrides)?;
        let cases = match shared.table_mut("")?.remove("case") {
            Some(Item { value: Value::List(cases), .. }) => cases,
            Some(single) => vec![single],
            None if overrides.iter().any(Override::is_for_cases) => {
                vec![Item::empty_table(&shared.origin)]
            }
            None => Vec::new(),
        };
        let variants = shared.table_mut("")?.remove("variant");
        Ok(Self { catalog, shared, cases, variants, overrides, faults: true })
    }

    fn resolve(self) -> Result<Scenario> {
        let variants = self
            .variants
            .as_ref()
            .map(|list| Variant::read_all(Field::top("variant", list)))
            .transpose()?
            .unwrap_or_default();
        let mut root = self.shared.clone();
        let resized =
            overrides::apply_all(&mut root, self.overrides.iter().filter(|o| !o.is_for_cases()))?;
        // A later format may have keys that this one lacks, so its number is looked at first.
        let format = root.table_mut("")?.get("format").cloned();
        format.iter().try_for_each(|item| check_format(Field::top("format", item)))?;
        let top = Section::open(Some(&root), &keys::TOP)?;
        let health = top.section(&keys::SOURCE)?.read("health", Field::text)?;
        let setup = Setup::read(&root, resized, &self.catalog)?;
        let mut cases = Vec::new();
        for index in 0..self.cases.len() {
            match self.case(index, &[], &[]) {
                Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error),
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

    fn case(&self, index: usize, variant: &[Override], further: &[Override]) -> Result<Case> {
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
        let resized =
            overrides::apply_all(&mut root, own.iter().chain(variant).chain(&self.overrides))?;
        if !self.faults {
            let root = root.table_mut("")?;
            root.remove("fault");
            root.get_mut("fabric")
                .map(|fabric| fabric.table_mut("fabric"))
                .transpose()?
                .into_iter()
                .for_each(|fabric| {
                    fabric.retain(|key, _| !fault::RANDOM_KEYS.contains(&key.as_str()))
                });
        }
        let resized = overrides::apply_all(&mut root, further)? || resized;
        let top = Section::open(Some(&root), &keys::TOP)?;
        let setup = Setup::read(&root, resized, &self.catalog)?;
        Case::read(index, top.section(&keys::CASE)?, &item.origin, setup)
            .map_err(|e| e.at(&item.origin))
    }
}

/// A case may be too small to meet a fault, but one that no case could meet is a mistake.
fn check_faulty_nodes(cases: &[Result<Case>]) -> Result<()> {
    let cases = || cases.iter().flatten();
    let named: usize = cases()
        .filter(|case| case.hosts.is_some() && case.together.is_some())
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
