//! Chakra's execution traces: protobuf messages, of which the first is about the file and each other is a node.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use prost::Message;
use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::{Collected, MAX_EVENTS, sized, strided, within_events};
use crate::base::error::{Error, Result, excerpt};
use crate::model::operation::Op;
use crate::model::trace::{Event, Evidence, RankTrace, TracedCall, TracedGroup, Work};

/// The types of node.
const METADATA: i32 = 1;
const SEND: i32 = 5;
const RECEIVE: i32 = 6;
const COLLECTIVE: i32 = 7;
/// By `comm_type`. The last two are a reduce-scatter in blocks, and a barrier.
const OPS: [Op; 10] = [
    Op::AllReduce,
    Op::Reduce,
    Op::AllGather,
    Op::Gather,
    Op::Scatter,
    Op::Broadcast,
    Op::AllToAll,
    Op::ReduceScatter,
    Op::ReduceScatter,
    Op::AllReduce,
];
const MAX_DEPENDENCIES: usize = 10 * MAX_EVENTS;

/// Only the fields that are used.
#[derive(Message)]
struct NodeMessage {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(int32, tag = "3")]
    kind: i32,
    #[prost(uint64, repeated, tag = "4")]
    control_dependencies: Vec<u64>,
    #[prost(uint64, repeated, tag = "5")]
    data_dependencies: Vec<u64>,
    #[prost(uint64, tag = "7")]
    micros: u64,
    #[prost(message, optional, tag = "8")]
    inputs: Option<Inputs>,
    #[prost(message, repeated, tag = "10")]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct Inputs {
    #[prost(bytes = "vec", tag = "1")]
    values: Vec<u8>,
}

#[derive(Message)]
struct Attribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int32, optional, tag = "7")]
    int32: Option<i32>,
    #[prost(int64, optional, tag = "9")]
    int64: Option<i64>,
    #[prost(uint32, optional, tag = "11")]
    uint32: Option<u32>,
    #[prost(uint64, optional, tag = "13")]
    uint64: Option<u64>,
    #[prost(bool, optional, tag = "27")]
    flag: Option<bool>,
    #[prost(string, optional, tag = "29")]
    text: Option<String>,
}

/// As PyTorch describes it when it is made. No ranks stand for all.
#[derive(Deserialize)]
struct ProcessGroup {
    pg_name: String,
    #[serde(default)]
    pg_desc: String,
    #[serde(default)]
    ranks: Vec<usize>,
    group_size: Option<usize>,
}

struct Node {
    id: u64,
    micros: u64,
    role: Role,
    /// By data, and by control.
    dependencies: [Vec<u64>; 2],
}

enum Role {
    Host { thread: u64 },
    Compute { stream: u64 },
    Call(Box<NodeCall>),
}

struct NodeCall {
    op: Op,
    /// Of its input, which is one rank's block where it gathers.
    bytes: u64,
    group: String,
    ends: Option<[usize; 2]>,
}

#[derive(Default)]
pub struct ChakraFile {
    has_header: bool,
    nodes: Vec<Node>,
    dependencies: usize,
    groups: Vec<ProcessGroup>,
}

impl NodeMessage {
    fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|own| own.name == name)
    }

    fn number(&self, name: &str) -> Option<u64> {
        let own = self.attribute(name)?;
        let signed = own.int64.or(own.int32.map(i64::from)).and_then(|own| own.try_into().ok());
        own.uint64.or(signed).or(own.uint32.map(u64::from)).or(own.flag.map(u64::from))
    }

    fn role(&self) -> Result<Role> {
        let lacks = |what: &str| {
            Error::bad_input(format!(
                "its call \"{}\" (node {}) has no {what}",
                excerpt(&self.name),
                self.id
            ))
        };
        // The host's wrapper of a call has the call's type too.
        if self.number("is_cpu_op") == Some(1) || self.kind == METADATA {
            return Ok(Role::Host { thread: self.number("tid").unwrap_or(0) });
        }
        let op = match self.kind {
            SEND | RECEIVE => Op::SendRecv,
            COLLECTIVE => *(self.number("comm_type").and_then(|own| OPS.get(own as usize)))
                .ok_or_else(|| lacks("known `comm_type`"))?,
            _ => return Ok(Role::Compute { stream: self.number("stream").unwrap_or(0) }),
        };
        let ends = self.number("comm_src").zip(self.number("comm_dst"));
        Ok(Role::Call(Box::new(NodeCall {
            op,
            bytes: self
                .number("comm_size")
                .ok_or_else(|| lacks("`comm_size`, so its sizes are missing"))?,
            group: self.attribute("pg_name").and_then(|own| own.text.clone()).unwrap_or_default(),
            ends: ends.map(|(from, to)| [from, to].map(|own| own as usize)),
        })))
    }

    /// They are JSON within a Python list.
    fn process_groups(&self) -> Option<Vec<ProcessGroup>> {
        let inputs = self.inputs.as_ref().filter(|_| self.name.contains("process_group:init"))?;
        let text = String::from_utf8_lossy(&inputs.values);
        serde_json::from_str(text.get(text.find("[{")?..text.rfind("}]")? + 2)?).ok()
    }
}

impl ChakraFile {
    /// One message, without the length that comes before it.
    pub fn add_message(&mut self, bytes: &[u8]) -> Result<()> {
        if !std::mem::replace(&mut self.has_header, true) {
            return Ok(());
        }
        let message = NodeMessage::decode(bytes).map_err(|error| {
            Error::bad_input(format!(
                "it is not a Chakra trace, or node {} of it is damaged: {error}",
                self.nodes.len()
            ))
        })?;
        self.groups.extend(message.process_groups().unwrap_or_default());
        let role = message.role()?;
        let dependencies = [message.data_dependencies, message.control_dependencies];
        self.dependencies += dependencies.iter().map(Vec::len).sum::<usize>();
        if self.dependencies > MAX_DEPENDENCIES {
            return Err(Error::bad_input(format!(
                "it is past the limit of {MAX_DEPENDENCIES} dependencies"
            )));
        }
        self.nodes.push(Node { id: message.id, micros: message.micros, role, dependencies });
        within_events(self.nodes.len())
    }

    /// By node, the places of those that it waits for. A converted trace's control dependencies
    /// are its call stack, so they count only where there are no others.
    fn inputs(&self, collected: &mut Collected) -> Vec<Vec<u32>> {
        let places = FxHashMap::from_iter(self.nodes.iter().map(|node| node.id).zip(0_u32..));
        let kind = usize::from(self.nodes.iter().all(|node| node.dependencies[0].is_empty()));
        let mut inputs_of = |node: &Node| {
            let ids = &node.dependencies[kind];
            let found = Vec::from_iter(ids.iter().filter_map(|id| places.get(id).copied()));
            if found.len() < ids.len() {
                collected
                    .note("some nodes wait for nodes that the trace lacks, so it may be cut short");
            }
            found
        };
        self.nodes.iter().map(&mut inputs_of).collect()
    }

    /// The nodes in the order of their ids, as far as their dependencies allow.
    fn order(&self, inputs: &[Vec<u32>]) -> Result<Vec<usize>> {
        let mut followers = vec![Vec::new(); inputs.len()];
        for (own, place) in inputs.iter().zip(0_u32..) {
            own.iter().for_each(|&input| followers[input as usize].push(place));
        }
        let mut unmet = Vec::from_iter(inputs.iter().map(Vec::len));
        let entry = |place: usize| Reverse((self.nodes[place].id, place));
        let mut ready =
            BinaryHeap::from_iter((0..unmet.len()).filter(|&own| unmet[own] == 0).map(entry));
        let mut order = Vec::new();
        while let Some(Reverse((_, place))) = ready.pop() {
            order.push(place);
            for follower in followers[place].iter().map(|&own| own as usize) {
                unmet[follower] -= 1;
                ready.extend((unmet[follower] == 0).then(|| entry(follower)));
            }
        }
        let Some(mut place) = unmet.iter().position(|&own| own > 0) else { return Ok(order) };
        // Every node that is left waits for another that is left, so going back must come round.
        let mut is_seen = vec![false; unmet.len()];
        while !std::mem::replace(&mut is_seen[place], true) {
            let mut inputs = inputs[place].iter().map(|&own| own as usize);
            place = inputs.find(|&own| unmet[own] > 0).expect("it is left because it waits");
        }
        Err(Error::bad_input(format!(
            "its dependencies form a cycle, in which node {} waits for itself, so it cannot be replayed",
            self.nodes[place].id
        )))
    }

    /// The group's place and size.
    fn group(&self, call: &NodeCall, collected: &mut Collected) -> Result<(usize, usize)> {
        let described = self.groups.iter().find(|own| own.pg_name == call.group);
        let (members, is_guessed) = match (call.ends, described) {
            (Some(ends), _) => (ends.to_vec(), false),
            (_, Some(own)) if !own.ranks.is_empty() => (own.ranks.clone(), false),
            (_, Some(ProcessGroup { group_size: Some(size), .. })) => {
                (strided(0, 1, *size)?, false)
            }
            _ => (strided(0, 1, collected.assumed_gpus(2))?, true),
        };
        let name = match described.filter(|own| !["", "undefined"].contains(&own.pg_desc.as_str()))
        {
            Some(own) => excerpt(&own.pg_desc),
            None if call.ends.is_some() => "pp".into(),
            None if call.group.is_empty() => "world".into(),
            None => format!("group {}", excerpt(&call.group)),
        };
        let ranks = members.len();
        Ok((collected.group(TracedGroup { name, members, is_guessed }, &call.group)?, ranks))
    }

    pub(super) fn add_to(self, file: &str, collected: &mut Collected) -> Result<()> {
        let inputs = self.inputs(collected);
        let order = self.order(&inputs)?;
        // Converters lose the order between streams: a call waits for the compute launched before it.
        let is_converted =
            self.nodes.iter().any(|node| matches!(node.role, Role::Host { .. }) && node.micros > 0);
        let mut rank = RankTrace { file: file.into(), ..RankTrace::default() };
        let mut event_of = vec![0; order.len()];
        let mut streams = BTreeMap::new();
        let mut groups = BTreeMap::new();
        let mut last_compute = None;
        for place in order {
            let node = &self.nodes[place];
            let (work, stream) = match &node.role {
                Role::Host { thread } => (Work::Host, (0, *thread)),
                Role::Compute { stream } => (Work::Compute, (1, *stream)),
                Role::Call(call) => {
                    let key = (&call.group, call.ends);
                    let (group, ranks) = groups
                        .get(&key)
                        .copied()
                        .map_or_else(|| self.group(call, collected), Ok)?;
                    groups.insert(key, (group, ranks));
                    let blocks =
                        if matches!(call.op, Op::AllGather | Op::Gather) { ranks } else { 1 };
                    (
                        Work::Call(TracedCall { group, kind: sized(call.op, call.bytes, blocks)? }),
                        (2, group as u64),
                    )
                }
            };
            let next = streams.len() as u32;
            let seconds = (node.micros > 0).then(|| node.micros as f64 / 1e6);
            let mut event = Event::new(work, *streams.entry(stream).or_insert(next), seconds);
            let launched = last_compute.filter(|_| is_converted && event.call().is_some());
            for input in inputs[place].iter().map(|&own| event_of[own as usize]).chain(launched) {
                event.wait_for(input, Evidence::Certain);
            }
            event_of[place] = rank.events.len();
            last_compute = if work == Work::Compute { Some(event_of[place]) } else { last_compute };
            rank.events.push(event);
        }
        rank.order_streams();
        collected.add(rank)
    }
}
