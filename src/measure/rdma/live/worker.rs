//! A peer: carries out the leader's orders on its own ports.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use super::control::ControlConnection;
use super::messages::{EndId, Order, Peer, Reply, TimedSample};
use super::plan::TestPlan;
use super::rails::LiveRail;
use super::verbs::{DEPTH, QueuePairs, VerbsDevice, VerbsResult};
use crate::base::error::{Error, Result, printable};
use crate::base::random::Random;
use crate::measure::host_name;
use crate::measure::rdma::{RdmaOptions, RdmaTest, Verb};

/// Enough to fill any link's round trip.
const IN_FLIGHT: usize = 4 << 20;
/// Idle polls between looks at the clock and the control connection.
const PATIENCE: u32 = 1024;

struct ConnectionEnd {
    id: EndId,
    endpoint: QueuePairs,
    /// For messages: `mlx5_0 to n02 mlx5_0`.
    name: String,
    posted: u64,
    done: u64,
    /// Of its first message, where the last byte counts the messages.
    last_byte: u8,
}

/// This peer's part in one plan.
struct PeerRole {
    plan: TestPlan,
    ends: Vec<ConnectionEnd>,
    sample: TimedSample,
    before: Vec<BTreeMap<String, u64>>,
}

fn pattern(seed: u64, flow: usize, size: usize) -> Vec<u8> {
    let mut random = Random::new(seed << 16 | flow as u64);
    let mut bytes = vec![0; size];
    for word in bytes.chunks_mut(8) {
        word.copy_from_slice(&random.next().to_le_bytes()[..word.len()]);
    }
    bytes
}

impl ConnectionEnd {
    fn attempt<T>(
        &mut self,
        action: impl FnOnce(&mut QueuePairs) -> VerbsResult<T>,
    ) -> VerbsResult<T> {
        action(&mut self.endpoint).map_err(|why| format!("{}: {why}", self.name))
    }

    /// A read's data flows towards the end that starts it.
    fn is_source(&self, verb: Verb) -> bool {
        self.id.1 != (verb == Verb::Read)
    }

    /// Only a send needs its other end to post anything.
    fn posts(&self, verb: Verb) -> bool {
        self.id.1 || verb == Verb::Send
    }

    /// How many more of its messages are done. `polled` is the byte that counts them, if one does.
    fn progress(&mut self, polled: Option<usize>) -> VerbsResult<u64> {
        match polled.filter(|_| !self.id.1) {
            Some(place) => Ok((self.endpoint.peek(place)
                == self.last_byte.wrapping_add(self.done as u8))
            .into()),
            None => self.attempt(QueuePairs::poll),
        }
    }
}

impl PeerRole {
    fn new(plan: TestPlan, rank: usize, peers: &[Peer], rails: &[LiveRail]) -> VerbsResult<Self> {
        let mut ends = Vec::new();
        let mut devices = BTreeMap::new();
        for (index, flow) in
            plan.flows.iter().enumerate().filter(|(_, flow)| flow.peers.contains(&rank))
        {
            let starts = flow.peers[0] == rank;
            let rail = &rails[flow.rail];
            let other = &peers[flow.peers[usize::from(starts)]];
            let name = format!(
                "rail {}, {} to {} {}",
                flow.rail,
                rail.port.name(),
                other.host,
                other.rails[flow.rail]
            );
            rail.port.draw_near();
            let device = devices
                .entry(flow.rail)
                .or_insert_with(|| VerbsDevice::open(rail).map(Rc::new))
                .clone();
            let endpoint = device.and_then(|device| {
                QueuePairs::new(
                    device,
                    plan.queue_pairs,
                    flow.size(plan.largest()),
                    plan.test == RdmaTest::Latency,
                )
            });
            ends.push(ConnectionEnd {
                id: (index, starts),
                endpoint: endpoint.map_err(|why| format!("{name}: {why}"))?,
                name,
                posted: 0,
                done: 0,
                last_byte: 0,
            });
        }
        Ok(Self {
            plan,
            ends,
            sample: TimedSample { size: 0, messages: 0, seed: 0 },
            before: rails.iter().map(|rail| rail.port.counters()).collect(),
        })
    }

    fn arm(&mut self, sample: TimedSample) -> VerbsResult<()> {
        self.sample = sample;
        for place in 0..self.ends.len() {
            let end = &mut self.ends[place];
            let mut data =
                pattern(sample.seed, end.id.0, self.plan.flows[end.id.0].size(sample.size));
            end.last_byte = data[data.len() - 1];
            // Every byte of a sink starts wrong.
            if !end.is_source(self.plan.verb) {
                for byte in data.iter_mut() {
                    *byte = !*byte;
                }
            }
            end.posted = 0;
            end.done = 0;
            end.attempt(|endpoint| endpoint.fill(&data))?;
            while !self.ends[place].id.1 && self.post(place)? {}
        }
        Ok(())
    }

    /// Posts an end's next message or receive, if it may go.
    fn post(&mut self, place: usize) -> VerbsResult<bool> {
        let end = &self.ends[place];
        let verb = self.plan.verb;
        let flow = &self.plan.flows[end.id.0];
        let (_, starts) = end.id;
        let size = flow.size(self.sample.size);
        // Receives are posted further ahead than sends, so that one is seldom missing.
        let window = if starts {
            (IN_FLIGHT / size).clamp(2 * self.plan.queue_pairs, DEPTH / 4)
        } else {
            DEPTH
        };
        let is_due = |other: &ConnectionEnd| {
            !flow.after.contains(&other.id.0) || other.done + flow.lag > end.posted
        };
        let may_go =
            end.posts(verb) && end.posted < self.sample.messages.min(end.done + window as u64);
        if !may_go || (starts && !flow.after.is_empty() && !self.ends.iter().all(is_due)) {
            return Ok(false);
        }
        let end = &mut self.ends[place];
        let turn = self.plan.queue_pairs;
        let queue_pair = end.posted as usize % turn;
        if self.plan.polls_memory() {
            end.endpoint.poke(size - 1, end.last_byte.wrapping_add(end.posted as u8));
        }
        end.posted += 1;
        end.attempt(|endpoint| endpoint.post(queue_pair, starts.then_some(verb), size))
            .map(|()| true)
    }

    fn go(
        &mut self,
        limit: Duration,
        mut is_called_off: impl FnMut() -> bool,
    ) -> VerbsResult<Reply> {
        let start = Instant::now();
        let mut idle = 0;
        let mut rounds = Vec::new();
        let micros = || start.elapsed().as_secs_f64() * 1e6;
        let mut times = vec![0.0; self.ends.len()];
        let messages = self.sample.messages;
        let verb = self.plan.verb;
        let polled = self.plan.polls_memory().then(|| self.sample.size - 1);
        while let Some(late) = self
            .ends
            .iter()
            .position(|end| (end.posts(verb) || polled.is_some()) && end.done < messages)
        {
            idle += 1;
            for (place, time) in times.iter_mut().enumerate() {
                while self.post(place)? {
                    if self.ends[place].id == (0, true) && self.plan.has_rounds() {
                        rounds.push(micros());
                    }
                }
                let end = &mut self.ends[place];
                let finished = end.progress(polled)?;
                end.done += finished;
                if finished > 0 && end.done == messages {
                    *time = micros();
                }
            }
            if idle % PATIENCE == 0 {
                let late = &self.ends[late];
                if start.elapsed() > limit || is_called_off() {
                    return Err(format!(
                        "{}: only {} of {messages} messages were done after {:.1?}",
                        late.name,
                        late.done,
                        start.elapsed()
                    ));
                }
                std::thread::yield_now();
            }
        }
        let mut rounds: Vec<f64> =
            rounds.windows(2).map(|pair| ((pair[1] - pair[0]) * 1e3).round() / 1e3).collect();
        Ok(Reply::Times(
            self.ends
                .iter()
                .zip(times)
                .filter(|(end, _)| end.id.1)
                .map(|(end, time)| (end.id.0, time, std::mem::take(&mut rounds)))
                .collect(),
        ))
    }

    fn verify(&mut self) -> VerbsResult<()> {
        self.ends.iter_mut().filter(|end| !end.is_source(self.plan.verb)).try_for_each(|end| {
            let mut sent = pattern(
                self.sample.seed,
                end.id.0,
                self.plan.flows[end.id.0].size(self.sample.size),
            );
            if let Some(last) = sent.last_mut().filter(|_| self.plan.polls_memory()) {
                *last = last.wrapping_add((self.sample.messages - 1) as u8);
            }
            end.attempt(|endpoint| {
                match endpoint
                    .contents(sent.len())?
                    .iter()
                    .zip(&sent)
                    .position(|(came, sent)| came != sent)
                {
                    Some(place) => Err(format!(
                        "the data received is wrong from byte {place} of {}",
                        sent.len()
                    )),
                    None => Ok(()),
                }
            })
        })
    }

    fn counters(&self, rails: &[LiveRail]) -> Reply {
        let rises = |(rail, before): (&LiveRail, &BTreeMap<String, u64>)| {
            let rise = |(name, after): (String, u64)| {
                Some((
                    name.clone(),
                    after.checked_sub(*before.get(&name)?).filter(|&rise| rise > 0)?,
                ))
            };
            (
                format!("{} {}", host_name(), rail.port.name()),
                rail.port.counters().into_iter().filter_map(rise).collect(),
            )
        };
        Reply::Counters(rails.iter().zip(&self.before).map(rises).collect())
    }
}

/// One step of a test that is under way.
fn carry_out(
    order: Order,
    part: &mut PeerRole,
    rails: &[LiveRail],
    limit: Duration,
    is_called_off: impl FnMut() -> bool,
) -> VerbsResult<Reply> {
    match order {
        Order::Connect(addresses) => {
            for ((flow, _), address) in addresses {
                let mut ends = part.ends.iter_mut().filter(|end| end.id.0 == flow);
                ends.try_for_each(|end| end.attempt(|endpoint| endpoint.connect(&address)))?;
            }
        }
        Order::Arm(sample) => part.arm(sample)?,
        Order::Go => return part.go(limit, is_called_off),
        Order::Verify => part.verify()?,
        _ => return Ok(part.counters(rails)),
    }
    Ok(Reply::Ready)
}

/// A test that fails is only reported. An error here ends the run.
fn obey(
    line: &ControlConnection,
    orders: &Receiver<Option<Order>>,
    rails: &[LiveRail],
    mut limit: Duration,
) -> VerbsResult<()> {
    let mut part = None::<PeerRole>;
    // An order that called a sample off.
    let mut early = None;
    loop {
        // The leader may itself be waiting for another peer.
        let next =
            early.take().or_else(|| orders.recv_timeout(2 * limit + Duration::from_secs(10)).ok());
        let order = next.ok_or("the leader has fallen silent")?.ok_or("the leader has gone")?;
        let is_last = matches!(order, Order::Finish | Order::Abandon);
        let reply = match (order, &mut part) {
            (Order::Stop(None), _) => return Ok(()),
            (Order::Stop(Some(why)), _) => return Err(format!("the leader stopped: {why}")),
            (Order::Abandon, _) => Ok(Reply::Abandoned),
            (Order::Prepare { rank, plan, peers, limit: theirs }, _) => {
                limit = theirs;
                PeerRole::new(plan, rank, &peers, rails).map(|role| {
                    Reply::Addresses(
                        part.insert(role)
                            .ends
                            .iter()
                            .map(|end| (end.id, end.endpoint.address()))
                            .collect(),
                    )
                })
            }
            (_, None) => return Err("the leader's orders are out of turn".into()),
            (order, Some(part)) => carry_out(order, part, rails, limit, || {
                early = orders.try_recv().ok();
                early.is_some()
            }),
        };
        if is_last {
            part = None;
        }
        line.send(&reply.unwrap_or_else(Reply::Failed)).map_err(|_| "the leader has gone")?;
    }
}

pub fn follow(
    line: ControlConnection,
    rank: usize,
    rails: Vec<LiveRail>,
    options: &RdmaOptions,
) -> Result<()> {
    let (sender, orders) = channel();
    let hello = Peer {
        rank,
        host: host_name(),
        rails: rails.iter().map(|rail| rail.port.name()).collect(),
        on_gpu: !options.gpus.is_empty(),
    };
    let greeted = line
        .listen(move |order| _ = sender.send(order))
        .and_then(|()| line.send(&Reply::Hello(hello)));
    greeted
        .map_err(|error| error.to_string())
        .and_then(|()| obey(&line, &orders, &rails, options.timeout))
        .map_err(|why| Error::failed(printable(&why)))
}
