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
use crate::measure::rdma::{RdmaOptions, Verb};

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

    /// Only a send needs its other end to do anything.
    fn has_work(&self, verb: Verb) -> bool {
        self.id.1 || verb == Verb::Send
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
                QueuePairs::new(device, plan.queue_pairs, flow.size(plan.largest()))
            });
            ends.push(ConnectionEnd {
                id: (index, starts),
                endpoint: endpoint.map_err(|why| format!("{name}: {why}"))?,
                name,
                posted: 0,
                done: 0,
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
            end.has_work(verb) && end.posted < self.sample.messages.min(end.done + window as u64);
        if !may_go || (starts && !flow.after.is_empty() && !self.ends.iter().all(is_due)) {
            return Ok(false);
        }
        let end = &mut self.ends[place];
        let turn = self.plan.queue_pairs;
        let queue_pair = end.posted as usize % turn;
        end.posted += 1;
        end.attempt(|endpoint| endpoint.post(queue_pair, starts.then_some(verb), size))
            .map(|()| true)
    }

    fn go(&mut self, limit: Duration, is_called_off: impl Fn() -> bool) -> VerbsResult<Reply> {
        let start = Instant::now();
        let mut idle = 0;
        let mut rounds = Vec::new();
        let micros = || start.elapsed().as_secs_f64() * 1e6;
        let mut times = vec![0.0; self.ends.len()];
        let messages = self.sample.messages;
        let verb = self.plan.verb;
        while let Some(late) =
            self.ends.iter().position(|end| end.has_work(verb) && end.done < messages)
        {
            idle += 1;
            for (place, time) in times.iter_mut().enumerate() {
                while self.post(place)? {
                    if self.ends[place].id == (0, true) && self.plan.has_rounds() {
                        rounds.push(micros());
                    }
                }
                let end = &mut self.ends[place];
                let finished = end.attempt(QueuePairs::poll)?;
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
            let sent = pattern(
                self.sample.seed,
                end.id.0,
                self.plan.flows[end.id.0].size(self.sample.size),
            );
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

fn obey(
    line: &ControlConnection,
    orders: &Receiver<Option<Order>>,
    rails: &[LiveRail],
    mut limit: Duration,
) -> VerbsResult<()> {
    let mut part = None::<PeerRole>;
    loop {
        // The leader may itself be waiting for another peer.
        let order = orders
            .recv_timeout(2 * limit + Duration::from_secs(10))
            .map_err(|_| "the leader has fallen silent")?
            .ok_or("the leader has gone")?;
        let reply = match (order, &mut part) {
            (Order::Stop(None), _) => return Ok(()),
            (Order::Stop(Some(why)), _) => return Err(format!("the leader stopped: {why}")),
            (Order::Prepare { rank, plan, peers, limit: theirs }, _) => {
                limit = theirs;
                let ends = &part.insert(PeerRole::new(plan, rank, &peers, rails)?).ends;
                Reply::Addresses(ends.iter().map(|end| (end.id, end.endpoint.address())).collect())
            }
            (_, None) => return Err("the leader's orders are out of turn".into()),
            (Order::Connect(addresses), Some(part)) => {
                for ((flow, _), address) in addresses {
                    part.ends
                        .iter_mut()
                        .filter(|end| end.id.0 == flow)
                        .try_for_each(|end| end.attempt(|endpoint| endpoint.connect(&address)))?;
                }
                Reply::Ready
            }
            (Order::Arm(sample), Some(part)) => part.arm(sample).map(|()| Reply::Ready)?,
            (Order::Go, Some(part)) => part.go(limit, || orders.try_recv().is_ok())?,
            (Order::Verify, Some(part)) => part.verify().map(|()| Reply::Ready)?,
            (Order::Finish, Some(_)) => part.take().expect("there is one").counters(rails),
        };
        line.send(&reply).map_err(|_| "the leader has gone")?;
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
        .map_err(|why| {
            _ = line.send(&Reply::Failed(why.clone()));
            Error::failed(printable(&why))
        })
}
