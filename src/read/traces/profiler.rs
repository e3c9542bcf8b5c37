//! The JSON of PyTorch's profiler (Kineto), one file for each rank.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde_json::Value;

use super::{Collected, op_named, sized, strided, waits, within_events};
use crate::base::error::{Error, Result, excerpt};
use crate::model::operation::Op;
use crate::model::trace::{CallKind, Event, RankTrace, TracedCall, TracedGroup, Work};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProfilerFile {
    #[serde(default)]
    distributed_info: Distributed,
    #[serde(default)]
    device_properties: Vec<Value>,
    trace_events: Option<Kept>,
}

#[derive(Default, Deserialize)]
struct Distributed {
    rank: Option<usize>,
    world_size: Option<usize>,
    /// A list in recent versions.
    #[serde(default)]
    pg_config: Value,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(default)]
    cat: String,
    #[serde(default)]
    name: String,
    #[serde(default)]
    pid: Value,
    #[serde(default)]
    tid: Value,
    ts: Option<f64>,
    dur: Option<f64>,
    #[serde(default)]
    args: Arguments,
}

#[derive(Clone, Default, Deserialize)]
struct Arguments {
    /// These two rise in the order in which the host ran its operations, and launched its kernels.
    #[serde(rename = "External id", alias = "external id")]
    operation: Option<u64>,
    correlation: Option<u64>,
    #[serde(rename = "Collective name")]
    collective: Option<String>,
    #[serde(rename = "In msg nelems")]
    input: Option<i64>,
    #[serde(rename = "Out msg nelems")]
    output: Option<i64>,
    dtype: Option<String>,
    #[serde(rename = "Group size")]
    group_size: Option<i64>,
    #[serde(rename = "Process Group Name")]
    group: Option<Value>,
    #[serde(rename = "Process Group Description")]
    description: Option<String>,
    #[serde(rename = "Process Group Ranks")]
    ranks: Option<Value>,
    #[serde(rename = "Global rank start")]
    first_rank: Option<i64>,
    #[serde(rename = "Global rank stride")]
    rank_stride: Option<i64>,
    #[serde(rename = "Src Rank")]
    source: Option<i64>,
    #[serde(rename = "Dst Rank")]
    destination: Option<i64>,
}

enum GpuWork {
    Plain(Work),
    Nccl(Box<Arguments>),
    DeepEp(&'static str),
}

struct GpuEvent {
    work: GpuWork,
    stream: u32,
    launch: u64,
    start_us: f64,
    micros: f64,
}

/// What is kept of the events, which can be hundreds of megabytes.
#[derive(Default)]
struct Kept {
    on_gpu: Vec<GpuEvent>,
    /// The calls as the host made them, by the number of their operation.
    on_host: BTreeMap<u64, Arguments>,
    /// Each step's start and length.
    steps_us: Vec<[f64; 2]>,
    streams: Vec<[Value; 2]>,
}

const MAX_STREAMS: usize = 4096;

impl<'de> Deserialize<'de> for Kept {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Kept {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(
        mut self,
        mut entries: A,
    ) -> std::result::Result<Self, A::Error> {
        while let Some(entry) = entries.next_element()? {
            self.keep(entry).map_err(|error| de::Error::custom(error.message()))?;
        }
        Ok(self)
    }
}

/// DeepEP's kernels have no sizes, and only their namespaces tell them from compute.
fn deepep_kernel(name: &str) -> Option<&'static str> {
    let function = name.split(['<', '(']).next()?;
    let is_exchange = ["::internode", "::intranode"].iter().any(|space| function.contains(space));
    ["notify", "dispatch", "combine"]
        .into_iter()
        .find(|word| is_exchange && function.contains(word))
}

/// Of one element, by PyTorch's name for its type.
fn element_bytes(dtype: &str) -> Option<usize> {
    Some(match dtype.to_lowercase().as_str() {
        "complexdouble" => 16,
        "double" | "long" | "uint64" | "complexfloat" => 8,
        "float" | "int" | "uint32" | "complexhalf" => 4,
        "half" | "bfloat16" | "short" | "uint16" => 2,
        "byte" | "char" | "bool" => 1,
        other if other.starts_with("float8") || other.starts_with("float4") => 1,
        _ => return None,
    })
}

impl Kept {
    fn keep(&mut self, entry: Entry) -> Result<()> {
        let Entry { cat, name, pid, tid, ts: Some(start_us), dur: Some(micros @ 0.0..), args } =
            entry
        else {
            return Ok(());
        };
        let work = match cat.to_lowercase().trim_start_matches("gpu_") {
            "kernel"
                if ["ncclKernel", "ncclDevKernel", "ncclSym", "rccl", "msccl"]
                    .iter()
                    .any(|own| name.contains(own)) =>
            {
                GpuWork::Nccl(Box::new(args.clone()))
            }
            "kernel" => deepep_kernel(&name).map_or(GpuWork::Plain(Work::Compute), GpuWork::DeepEp),
            "memcpy" | "memset" => GpuWork::Plain(Work::Copy { is_to_host: name.contains("DtoH") }),
            _ => {
                if name.starts_with("ProfilerStep#") && !cat.starts_with("gpu_") {
                    self.steps_us.push([start_us, micros]);
                } else if let Some(operation) = args.operation.filter(|_| args.op().is_some()) {
                    self.on_host.insert(operation, args);
                }
                return within_events(self.on_host.len() + self.steps_us.len());
            }
        };
        let stream = [pid, tid];
        let stream = self.streams.iter().position(|own| *own == stream).unwrap_or_else(|| {
            self.streams.push(stream);
            self.streams.len() - 1
        });
        if stream >= MAX_STREAMS {
            return Err(Error::bad_input(format!("it is past the limit of {MAX_STREAMS} streams")));
        }
        let launch = args.correlation.unwrap_or(0);
        self.on_gpu.push(GpuEvent { work, stream: stream as u32, launch, start_us, micros });
        within_events(self.on_gpu.len())
    }
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A list, or one that is written as text. A long one is cut short there, and gives nothing.
fn ranks_in(value: &Value) -> Option<Vec<usize>> {
    serde_json::from_str(&text_of(value)).ok().filter(|ranks: &Vec<usize>| !ranks.is_empty())
}

fn whole(number: Option<i64>) -> Option<usize> {
    number?.try_into().ok()
}

impl Arguments {
    /// Nothing for a `wait`, or for a call that has no size.
    fn op(&self) -> Option<Op> {
        self.input.and(op_named(self.collective.as_ref()?))
    }

    fn bytes(&self) -> Result<u64> {
        let dtype = self.dtype.as_deref().unwrap_or_default();
        let each = element_bytes(dtype).ok_or_else(|| {
            Error::bad_input(format!(
                "a call has the data type \"{}\", whose size is not known",
                excerpt(dtype)
            ))
        })?;
        let elements = whole(self.input.max(self.output)).unwrap_or(0);
        Ok(elements.saturating_mul(each) as u64)
    }
}

/// Finds the groups of one file.
struct Groups<'a> {
    job: &'a Distributed,
    collected: &'a mut Collected,
    /// By name, size and peer.
    known: BTreeMap<(String, Option<i64>, Option<i64>), usize>,
}

impl Groups<'_> {
    fn of(&mut self, call: &Arguments) -> Result<usize> {
        let id = call.group.as_ref().map(text_of).unwrap_or_default();
        let peer = call.source.or(call.destination).filter(|_| call.op() == Some(Op::SendRecv));
        let key = (id, call.group_size, peer);
        if let Some(&place) = self.known.get(&key) {
            return Ok(place);
        }
        let mut configs = self.job.pg_config.as_array().into_iter().flatten();
        let config = configs.find(|own| text_of(&own["pg_name"]) == key.0).unwrap_or(&Value::Null);
        let size =
            whole(call.group_size).filter(|&size| size > 0).or(self.job.world_size).unwrap_or(1);
        let listed = ranks_in(&config["ranks"]).or_else(|| ranks_in(call.ranks.as_ref()?));
        let spacing = whole(call.first_rank).zip(whole(call.rank_stride)).filter(|own| own.1 > 0);
        let is_guessed = listed.is_none() && spacing.is_none() && Some(size) != self.job.world_size;
        let (first, stride) = spacing.unwrap_or((self.job.rank.unwrap_or(0) / size * size, 1));
        let mut members = listed.map_or_else(|| strided(first, stride, size), Ok)?;
        // A peer is a place in the group.
        if let Some((&peer, rank)) =
            whole(peer).and_then(|peer| members.get(peer)).zip(self.job.rank)
        {
            members = vec![rank, peer];
        }
        let description = call.description.as_deref().or(config["pg_desc"].as_str());
        let name = match description.filter(|own| !["", "undefined"].contains(own)) {
            Some(description) => excerpt(description),
            None => format!("group {}", excerpt(&key.0)).trim_end().into(),
        };
        let place = self.collected.group(TracedGroup { name, members, is_guessed }, &key.0)?;
        self.known.insert(key, place);
        Ok(place)
    }

    fn of_all_ranks(&mut self, name: &str) -> Result<usize> {
        let members = strided(0, 1, self.job.world_size.unwrap_or(1))?;
        self.collected.group(TracedGroup { name: name.into(), members, is_guessed: true }, "")
    }

    /// One kernel carries several calls that were coalesced. Sends and receives go side by side.
    fn call(&mut self, calls: &[&Arguments]) -> Result<TracedCall> {
        let Some((last, op)) = calls.last().and_then(|last| Some((last, last.op()?))) else {
            return Ok(TracedCall {
                group: self.of_all_ranks("unknown")?,
                kind: CallKind::Unsized("unknown"),
            });
        };
        let mut bytes = 0_u64;
        for call in calls.iter().filter(|call| call.op() == Some(op)) {
            bytes = if op == Op::SendRecv {
                bytes.max(call.bytes()?)
            } else {
                bytes.saturating_add(call.bytes()?)
            };
        }
        Ok(TracedCall { group: self.of(last)?, kind: sized(op, bytes, 1)? })
    }
}

impl ProfilerFile {
    /// Any other JSON is read as a file with no list of events.
    pub fn is_trace(&self) -> bool {
        self.trace_events.is_some()
    }

    pub(super) fn add_to(self, file: &str, collected: &mut Collected) -> Result<()> {
        let Kept { mut on_gpu, on_host, mut steps_us, .. } = self.trace_events.unwrap_or_default();
        on_gpu.sort_by(|a, b| a.start_us.total_cmp(&b.start_us));
        steps_us.sort_by(|a, b| a[0].total_cmp(&b[0]));
        let origin_us = on_gpu.first().map(|first| first.start_us).ok_or_else(|| {
            Error::bad_input("it has no GPU events; profile with `ProfilerActivity.CUDA` as well")
        })?;
        let nccl = Vec::from_iter(on_gpu.iter().filter_map(|event| match &event.work {
            GpuWork::Nccl(arguments) => Some((&**arguments, event.micros)),
            _ => None,
        }));
        if !nccl.is_empty() && on_host.is_empty() && nccl.iter().all(|own| own.0.op().is_none()) {
            return Err(Error::bad_input(format!(
                "its sizes are missing: its {} NCCL kernels, which take {:.0} us, record no message size and no group. \
                 Profile with a newer PyTorch, or give a log made with NCCL_DEBUG_SUBSYS=INIT,COLL",
                nccl.len(),
                nccl.iter().map(|own| own.1).sum::<f64>()
            )));
        }
        let mut operations = Vec::from_iter(nccl.iter().filter_map(|own| own.0.operation));
        operations.sort_unstable();
        // A kernel with no size of its own carries the calls that the host made since the kernel before.
        let made_for = |kernel: u64| {
            let before = operations[..operations.partition_point(|&own| own < kernel)].last();
            Vec::from_iter(on_host.range(before.map_or(0, |own| own + 1)..=kernel).map(|own| own.1))
        };
        let job = &self.distributed_info;
        let mut groups = Groups { job, collected, known: BTreeMap::new() };
        let mut deepep = None;
        let mut events = Vec::with_capacity(on_gpu.len());
        for event in &on_gpu {
            let work = match &event.work {
                GpuWork::Plain(work) => *work,
                GpuWork::Nccl(own) if own.op().is_some() => Work::Call(groups.call(&[own])?),
                GpuWork::Nccl(own) => {
                    Work::Call(groups.call(&own.operation.map(made_for).unwrap_or_default())?)
                }
                GpuWork::DeepEp(name) => {
                    let group = deepep.map_or_else(|| groups.of_all_ranks("ep"), Ok)?;
                    deepep = Some(group);
                    Work::Call(TracedCall { group, kind: CallKind::Unsized(name) })
                }
            };
            let start_s = Some((event.start_us - origin_us) / 1e6);
            events.push(Event {
                start_s,
                ..Event::new(work, event.stream, Some(event.micros / 1e6))
            });
        }
        waits::infer(&mut events, &Vec::from_iter(on_gpu.iter().map(|event| event.launch)));
        let steps_s = steps_us.iter().map(|step| step[1] / 1e6).collect();
        let mut rank = RankTrace {
            file: file.into(),
            rank: job.rank,
            events,
            steps_s,
            ..RankTrace::default()
        };
        rank.order_streams();
        if steps_us.is_empty() {
            collected.note("the trace marks no steps, so all of it counts as one; call the profiler's `step()` to mark them");
        }
        collected.gpus = collected.gpus.max(strided(0, 1, job.world_size.unwrap_or(1))?.len());
        let gpu_name = self.device_properties.first().and_then(|device| device["name"].as_str());
        collected.gpu_name = gpu_name.map(excerpt);
        collected.add(rank)
    }
}
