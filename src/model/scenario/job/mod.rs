//! A training job, from the `[job]` table.

mod config;
mod layout;
mod site;
mod transformer;

use std::path::Path;

pub use layout::{Dimension, Group, Layout};
pub use site::JobSite;
pub use transformer::Transformer;

use super::document::{Item, Origin};
use super::field::{Field, Section};
use super::{MAX_GPUS, keys};
use crate::base::error::{Error, Result, excerpt};
use crate::base::names::names;
use crate::model::catalog::{self, Catalog};

const MAX_STAGES: usize = 1024;
const MAX_CHUNKS: usize = 128;
const MAX_COUNT: usize = 1 << 26;

/// Gives the text of a file that a scenario names.
pub type ReadFile<'a> = &'a (dyn Fn(&Path) -> Result<String> + Sync);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharding {
    Ddp,
    Zero1,
    /// FSDP that keeps its weights between a forward pass and its backward one.
    KeptWeights,
    Zero3,
    Hsdp,
}

names!(Sharding { Ddp => "ddp", Zero1 => "zero1", KeptWeights => "zero2_fsdp", Zero3 => "zero3", Hsdp => "hsdp" });

impl Sharding {
    pub fn shards_weights(self) -> bool {
        !matches!(self, Self::Ddp | Self::Zero1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    OneForwardOneBackward,
    Interleaved,
    DualPipe,
}

names!(Schedule { OneForwardOneBackward => "1f1b", Interleaved => "interleaved", DualPipe => "dualpipe" });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dispatcher {
    AllToAll,
    DeepEp,
    LowLatency,
}

const DISPATCHERS: [(&str, Dispatcher); 4] = [
    ("alltoall", Dispatcher::AllToAll),
    ("deepep", Dispatcher::DeepEp),
    ("uccl-ep", Dispatcher::DeepEp),
    ("deepep-low-latency", Dispatcher::LowLatency),
];

/// The part of the forward pass that is run again in the backward one: of attention's core, and of all else.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Recompute {
    pub attention: f64,
    pub rest: f64,
}

const RECOMPUTES: [(&str, Recompute); 4] = [
    ("none", Recompute { attention: 0.0, rest: 0.0 }),
    ("selective", Recompute { attention: 1.0, rest: 0.0 }),
    ("half", Recompute { attention: 0.5, rest: 0.5 }),
    ("full", Recompute { attention: 1.0, rest: 1.0 }),
];

#[derive(Clone, Debug)]
pub struct Job {
    pub model: Transformer,
    pub layout: Layout,
    pub seq: usize,
    pub global_batch: usize,
    pub micro_batch: usize,
    pub is_sequence_parallel: bool,
    /// The parts of the model on each pipeline stage.
    pub chunks: usize,
    pub schedule: Schedule,
    pub sharding: Sharding,
    /// Gathered weights are dropped unless they are used again within so many others.
    pub reuse_distance: Option<f64>,
    pub is_fp8: bool,
    pub grad_bytes: f64,
    pub recompute: Recompute,
    pub dispatcher: Dispatcher,
    /// The tokens of the busiest rank's experts, over the mean.
    pub imbalance: f64,
    /// What it tries to hide behind compute.
    pub overlaps: Vec<Dimension>,
    /// Each operation is a kernel of its own, with no fusion.
    pub is_eager: bool,
    pub has_fused_attention: bool,
    pub measured_s: Option<f64>,
    pub notes: Vec<String>,
    pub site: JobSite,
}

impl Job {
    pub(super) fn read(
        table: &Item,
        site: JobSite,
        catalog: &Catalog,
        read_file: ReadFile,
    ) -> Result<Self> {
        let own = Section::open(Some(table), &keys::JOB)?;
        let mut notes = Vec::new();
        let defaults = framework_defaults(own, catalog, &mut notes)?;
        let defaults = Section::open(Some(&defaults), &keys::JOB)?;
        let get = |key| own.get(key).or(defaults.get(key));
        let needed = |key| get(key).ok_or_else(|| Error::bad_input(format!("[job] needs `{key}`")));
        let flag = |key, usual: bool| get(key).map_or(Ok(usual), Field::flag);
        let sharding =
            get("sharding").map_or(Ok(Sharding::Zero1), |f| f.choice(&Sharding::NAMES))?;
        let model = read_model(needed("model")?, catalog, read_file)?;
        let layout = read_layout(own, &site, sharding, &model)?;
        let chunks = get("vp").map_or(Ok(1), |f| f.count(1..=MAX_CHUNKS))?;
        let schedule = match get("schedule").map(|f| f.choice(&Schedule::NAMES)).transpose()? {
            _ if layout.pipeline == 1 => Schedule::OneForwardOneBackward,
            Some(Schedule::DualPipe) => Schedule::DualPipe,
            _ if chunks > 1 => Schedule::Interleaved,
            _ => Schedule::OneForwardOneBackward,
        };
        let precisions = [("bf16", false), ("fp16", false), ("fp8", true)];
        let job = Self {
            seq: needed("seq")?.count(1..=MAX_COUNT)?,
            global_batch: needed("global_batch")?.count(1..=MAX_COUNT)?,
            micro_batch: get("micro_batch").map_or(Ok(1), |f| f.count(1..=MAX_COUNT))?,
            is_sequence_parallel: flag("sp", true)? && layout.tensor > 1,
            chunks: if schedule == Schedule::Interleaved { chunks } else { 1 },
            schedule,
            sharding,
            reuse_distance: get("reuse_distance").map(Field::positive).transpose()?,
            is_fp8: get("precision").map_or(Ok(false), |f| f.choice(&precisions))?,
            grad_bytes: get("grad_bytes").map_or(Ok(4), |f| f.count(1..=4))? as f64,
            recompute: get("recompute").map_or(Ok(RECOMPUTES[0].1), |f| f.choice(&RECOMPUTES))?,
            dispatcher: get("dispatcher")
                .map_or(Ok(Dispatcher::AllToAll), |f| f.choice(&DISPATCHERS))?,
            imbalance: get("imbalance").map_or(Ok(1.0), |f| match f.positive()? {
                ratio if (1.0..=1000.0).contains(&ratio) => Ok(ratio),
                _ => Err(f.error("must be 1 to 1000: the busiest rank's tokens over the mean")),
            })?,
            overlaps: get("overlap").map_or(Ok(Vec::new()), read_dimensions)?,
            is_eager: flag("eager", false)?,
            has_fused_attention: flag("fused_attention", true)?,
            measured_s: own.read("measured_step", |f| match f.time()?.micros() / 1e6 {
                0.0 => Err(f.error("must be above 0")),
                seconds => Ok(seconds),
            })?,
            model,
            layout,
            notes,
            site,
        };
        job.check().map(|()| job)
    }

    fn check(&self) -> Result<()> {
        let Layout { data, pipeline, tensor, .. } = self.layout;
        let Self { global_batch, micro_batch, chunks, .. } = *self;
        let why = if !global_batch.is_multiple_of(data * micro_batch) {
            format!(
                "a global batch of {global_batch} is not a multiple of dp {data} x micro batch {micro_batch}"
            )
        } else if pipeline * chunks > self.model.layers + 2 {
            format!(
                "pp {pipeline} x vp {chunks} is more parts than the model's {} layers, its embedding and its logits",
                self.model.layers
            )
        } else if !self.model.heads.is_multiple_of(tensor) {
            format!("tp {tensor} does not divide the model's {} heads", self.model.heads)
        } else if self.schedule == Schedule::DualPipe
            && (pipeline % 2 == 1 || self.micro_batches() < 2 * pipeline)
        {
            format!(
                "DualPipe needs an even pp, and twice as many micro batches; here pp is {pipeline}, with {}",
                self.micro_batches()
            )
        } else {
            return Ok(());
        };
        Err(Error::bad_input(why))
    }

    /// That each rank runs in a step.
    pub fn micro_batches(&self) -> usize {
        self.global_batch / (self.layout.data * self.micro_batch)
    }

    /// Of a micro batch, on one rank of its context group.
    pub fn tokens(&self) -> f64 {
        self.seq as f64 * self.micro_batch as f64 / self.layout.context as f64
    }

    pub fn layers_per_stage(&self) -> f64 {
        self.model.layers as f64 / self.layout.pipeline as f64
    }

    /// Of one layer on one rank, before any sharding: its dense weights, and its experts'.
    pub fn layer_weights(&self) -> [f64; 2] {
        let Layout { tensor, expert, expert_tensor, .. } = self.layout;
        [
            self.model.dense_weights() / tensor as f64,
            self.model.expert_weights()[1] / (expert * expert_tensor) as f64,
        ]
    }

    /// The same for a whole stage. Only a job with no pipeline has its embeddings counted here.
    pub fn stage_weights(&self) -> [f64; 2] {
        // DualPipe runs both ways, so a rank holds two stages.
        let copies = if self.schedule == Schedule::DualPipe { 2.0 } else { 1.0 };
        let [dense, experts] =
            self.layer_weights().map(|own| own * copies * self.layers_per_stage());
        let embeddings =
            if self.layout.pipeline > 1 { 0 } else { 2 - usize::from(self.model.is_tied) };
        [
            dense + embeddings as f64 * self.model.embedding_weights() / self.layout.tensor as f64,
            experts,
        ]
    }

    /// The groups among which the dense weights, and the experts', are sharded or kept alike.
    pub fn data_groups(&self) -> [Group; 2] {
        [
            if self.sharding == Sharding::Hsdp { Group::Shards } else { Group::Data },
            Group::ExpertData,
        ]
    }

    /// The weights that one rank's optimizer updates.
    pub fn optimized_weights(&self) -> f64 {
        let sharers = self
            .data_groups()
            .map(|own| if self.sharding == Sharding::Ddp { 1 } else { self.layout.size(own) });
        self.stage_weights()
            .iter()
            .zip(sharers)
            .map(|(weights, sharers)| weights / sharers as f64)
            .sum()
    }
}

fn framework_defaults(job: Section, catalog: &Catalog, notes: &mut Vec<String>) -> Result<Item> {
    let typed = job.read("framework", Field::text)?.unwrap_or("general".into()).to_lowercase();
    let known = catalog
        .framework
        .keys()
        .filter(|name| typed.starts_with(name.as_str()))
        .max_by_key(|name| name.len());
    if known.is_none() {
        notes.push(format!(
            "the framework \"{}\" is not known, so the job has general defaults",
            excerpt(&typed)
        ));
    }
    let (name, framework) =
        catalog::find("framework", known.map_or("general", String::as_str), &catalog.framework)?;
    Ok(Item::from_json(
        &serde_json::json!(*framework.defaults),
        &Origin::Preset(format!("[framework.{name}]").into()),
    ))
}

fn read_model(field: Field, catalog: &Catalog, read_file: ReadFile) -> Result<Transformer> {
    if field.table().is_ok() {
        return Transformer::read(field);
    }
    let name = field.text()?;
    let shape = if name.to_lowercase().ends_with(".json") {
        let path = field.origin().folder().join(&name);
        config::shape_of(&read_file(&path)?).map_err(|error| error.at(&path.display()))?
    } else {
        serde_json::json!(
            *field.blame(catalog::find("model", &name, &catalog.transformer))?.1.shape
        )
    };
    Transformer::read(Field::top("job.model", &Item::from_json(&shape, field.origin())))
}

/// A list, or words with spaces or hyphens between them.
fn read_dimensions(field: Field) -> Result<Vec<Dimension>> {
    let words = field.list(Field::text)?.join(" ");
    let words = words
        .split([' ', ',', '-'])
        .filter(|word| !word.is_empty() && !word.eq_ignore_ascii_case("none"));
    words
        .map(|word| field.blame(crate::base::error::choose("dimension", word, &Dimension::NAMES)))
        .collect()
}

fn read_layout(
    job: Section,
    site: &JobSite,
    sharding: Sharding,
    model: &Transformer,
) -> Result<Layout> {
    let given =
        |key| job.read(key, |f| f.count(1..=if key == "pp" { MAX_STAGES } else { MAX_GPUS }));
    let [tensor, context, pipeline, expert] =
        ["tp", "cp", "pp", "ep"].map(|key| given(key).map(|own| own.unwrap_or(1)));
    let (tensor, context, pipeline, expert) = (tensor?, context?, pipeline?, expert?);
    let each_node = site.pattern.gpus.len();
    let gpus = site.gpus.ok_or_else(|| Error::bad_input("[job] needs `gpus`"))?;
    let experts = model.experts.map_or(1, |own| own.count);
    let why = if let Some(why) = site.lacks_room_for(gpus) {
        Some(why)
    } else if gpus > each_node && !gpus.is_multiple_of(each_node) {
        Some(format!("the job's {gpus} GPUs do not fill whole nodes of {each_node}"))
    } else if model.experts.is_none() && expert > 1 {
        Some(format!("ep is {expert}, but the model has no experts"))
    } else if !experts.is_multiple_of(expert) {
        Some(format!("ep {expert} does not divide the model's {experts} experts"))
    } else {
        None
    };
    why.map_or(Ok(()), |why| Err(Error::bad_input(why)))?;
    let data = given("dp")?.unwrap_or((gpus / (tensor * context * pipeline)).max(1));
    let order = job.read("order", |f| {
        let order = <[Dimension; 4]>::try_from(read_dimensions(f)?).ok();
        let is_whole =
            |order: &[Dimension; 4]| Dimension::NAMES[..4].iter().all(|own| order.contains(&own.1));
        order.filter(is_whole).ok_or_else(|| {
            f.error("must have each of tp, cp, dp and pp once, as in \"tp-cp-dp-pp\"")
        })
    })?;
    let in_a_node = (each_node / tensor).clamp(1, data * context);
    let layout = Layout {
        gpus,
        tensor,
        context,
        pipeline,
        data,
        expert,
        expert_tensor: given("etp")?.unwrap_or(if model.experts.is_some() { tensor } else { 1 }),
        shards: if sharding == Sharding::Hsdp {
            given("shard_gpus")?.unwrap_or(in_a_node)
        } else {
            1
        },
        order: order.unwrap_or([
            Dimension::Tensor,
            Dimension::Context,
            Dimension::Data,
            Dimension::Pipeline,
        ]),
    };
    layout.check().map(|()| layout)
}
