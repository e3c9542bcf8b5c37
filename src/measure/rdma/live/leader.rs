//! The leader: gathers its peers, takes them through each plan, and stores the result.

use std::io::Write;
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use clap::ValueEnum;
use statrs::statistics::{Data, Median};

use super::control::{ControlConnection, PAUSE};
use super::messages::{Order, Peer, Reply, TimedSample};
use super::plan::{self, TestPlan};
use crate::base::error::{Error, Result, excerpt, printable};
use crate::measure::folder::{RunSubject, Status, trouble};
use crate::measure::rdma::settings::Class;
use crate::measure::rdma::timed::TimedSize;
use crate::measure::rdma::{RdmaOptions, RdmaTest, Timed, summed_up};
use crate::measure::{Session, Taken, Tell};

const SAMPLES: usize = 3;
const MAX_ROUNDS: u64 = 1000;
const MAX_MESSAGES: u64 = 1 << 22;
/// Callers that have not yet proved themselves.
const MAX_CALLERS: usize = 256;
/// Peers time out first, because they know more of why.
const SLACK: Duration = Duration::from_secs(5);

/// Why a test has no result.
enum Setback {
    /// It failed, and the others can go on.
    Test(String),
    /// A peer has gone or is silent.
    Run(Error),
}

type Outcome<T> = std::result::Result<T, Setback>;

pub struct PeerGroup {
    lines: Vec<ControlConnection>,
    peers: Vec<Peer>,
    /// Each peer's rank, by the order in which they came.
    ranks: Vec<usize>,
    replies: Receiver<(usize, Option<Reply>)>,
    limit: Duration,
    samples: u64,
}

impl PeerGroup {
    /// `expected` is how many peers there are, and their hosts if those are known.
    pub fn gather(
        listener: TcpListener,
        token: &str,
        expected: (usize, &[String]),
        limit: Duration,
        tell: Tell,
    ) -> Result<Self> {
        let (replier, replies) = channel();
        let (usher, callers) = channel();
        let start = Instant::now();
        let mut lines = Vec::new();
        let mut peers = Vec::<(usize, Peer)>::new();
        let mut waiting = 0;
        let broken =
            |error: std::io::Error| Error::failed(format!("the control port failed: {error}"));
        listener.set_nonblocking(true).map_err(broken)?;
        while peers.len() < expected.0 {
            // Each caller has a thread, so that a silent one holds nobody up.
            for (stream, address) in
                std::iter::from_fn(|| listener.accept().ok()).take(MAX_CALLERS - waiting)
            {
                let usher = usher.clone();
                let token = token.to_owned();
                std::thread::spawn(move || {
                    usher.send((address, ControlConnection::open(stream, &token, true))).ok()
                });
                waiting += 1;
            }
            for (address, line) in callers.try_iter() {
                waiting -= 1;
                match line {
                    Err(error) => tell(&format!(
                        "warning: a caller from {} was turned away: {error}",
                        address.ip()
                    )),
                    Ok(line) => {
                        let replier = replier.clone();
                        let place = lines.len();
                        line.listen(move |reply| _ = replier.send((place, reply)))
                            .map_err(broken)?;
                        lines.push(Some(line));
                    }
                }
            }
            match replies.recv_timeout(PAUSE) {
                Ok((place, Some(Reply::Hello(peer)))) => peers.push((place, peer)),
                Ok((place, _)) => peers.retain(|peer| peer.0 != place),
                Err(_) if start.elapsed() > limit => return Err(absent(&peers, expected, limit)),
                Err(_) => {}
            }
        }
        peers.sort_by_key(|(_, peer)| (peer.rank, peer.host.clone(), peer.rails.clone()));
        let ranks = (0..lines.len())
            .map(|place| peers.iter().position(|peer| peer.0 == place).unwrap_or(usize::MAX))
            .collect();
        let lines = peers.iter().filter_map(|peer| lines[peer.0].take()).collect();
        Ok(Self {
            lines,
            peers: peers.into_iter().map(|peer| peer.1).collect(),
            ranks,
            replies,
            limit,
            samples: 0,
        })
    }

    /// Gives each peer its order, and waits for all their replies.
    fn ask(&self, plan: &TestPlan, order: impl Fn(usize) -> Order) -> Outcome<Vec<Reply>> {
        let peer = |rank: usize| {
            let mut rails: Vec<&str> =
                plan.flows.iter().map(|flow| self.peers[rank].rails[flow.rail].as_str()).collect();
            rails.dedup();
            format!("peer {rank} ({} {})", excerpt(&self.peers[rank].host), rails.join(","))
        };
        let lost = |rank: usize, what: &str| {
            Setback::Run(Error::failed(format!(
                "in {}, {} {what}; finished tests are kept, and a second start resumes",
                plan.name,
                peer(rank)
            )))
        };
        let is_abandoning = matches!(order(0), Order::Abandon);
        // The leader hears soonest, so it is told last.
        (0..self.lines.len()).rev().try_for_each(|rank| {
            self.lines[rank].send(&order(rank)).map_err(|_| lost(rank, "has gone"))
        })?;
        let (mut replies, deadline): (Vec<Option<Reply>>, _) =
            (self.lines.iter().map(|_| None).collect(), Instant::now() + self.limit + SLACK);
        while let Some(silent) = replies.iter().position(Option::is_none) {
            let next =
                self.replies.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            match next.map(|(place, reply)| (self.ranks[place], reply)) {
                Err(_) => return Err(lost(silent, &format!("did not answer in {:?}", self.limit))),
                Ok((usize::MAX, _)) => {}
                Ok((rank, None)) => return Err(lost(rank, "has gone")),
                // Replies to the order before are still coming.
                Ok((_, Some(reply))) if is_abandoning && !matches!(reply, Reply::Abandoned) => {}
                Ok((rank, Some(Reply::Failed(why)))) => {
                    return Err(Setback::Test(format!("{}: {}", peer(rank), printable(&why))));
                }
                Ok((rank, reply)) => replies[rank] = reply,
            }
        }
        Ok(replies.into_iter().flatten().collect())
    }

    /// Each flow's time, and those of the first flow's rounds.
    fn sample(
        &mut self,
        plan: &TestPlan,
        size: usize,
        messages: u64,
    ) -> Outcome<(Vec<f64>, Vec<f64>)> {
        self.samples += 1;
        self.ask(plan, |_| Order::Arm(TimedSample { size, messages, seed: self.samples }))?;
        let mut times: Vec<_> = self
            .ask(plan, |_| Order::Go)?
            .into_iter()
            .flat_map(|reply| if let Reply::Times(times) = reply { times } else { Vec::new() })
            .collect();
        self.ask(plan, |_| Order::Verify)?;
        times.sort_by_key(|(flow, ..)| *flow);
        Ok((times.iter().map(|flow| flow.1).collect(), times.swap_remove(0).2))
    }

    /// How many messages last about `wanted`. Finding out warms everything up.
    fn messages_for(&mut self, plan: &TestPlan, size: usize, wanted: Duration) -> Outcome<u64> {
        let (least, most) = if plan.has_rounds() {
            (4, MAX_ROUNDS)
        } else {
            (2 * plan.queue_pairs as u64, MAX_MESSAGES)
        };
        let mut messages = least;
        loop {
            let share = slowest(&self.sample(plan, size, messages)?.0) / 1e6 / wanted.as_secs_f64();
            if share > 0.1 || messages >= most {
                return Ok(((messages as f64 / share) as u64).clamp(least, most));
            }
            messages = most.min(messages * 8);
        }
    }

    fn point(&mut self, plan: &TestPlan, size: usize, wanted: Duration) -> Outcome<TimedSize> {
        let messages = if plan.test == RdmaTest::StartUp {
            // Its count is fixed, so this sample only warms up.
            let pieces = (plan.largest() / size) as u64;
            self.sample(plan, size, pieces).map(|_| pieces)?
        } else {
            self.messages_for(plan, size, wanted)?
        };
        let samples =
            (0..SAMPLES).map(|_| self.sample(plan, size, messages)).collect::<Outcome<Vec<_>>>()?;
        let samples_us: Vec<Vec<f64>> = samples
            .into_iter()
            .map(|(flows, rounds)| if plan.has_rounds() { rounds } else { flows })
            .collect();
        let (gbit_s, time_us) = if plan.has_rounds() {
            (None, Some(Data::new(samples_us.concat()).median() / plan.legs()))
        } else {
            let time_us =
                Data::new(samples_us.iter().map(|flows| slowest(flows)).collect::<Vec<_>>())
                    .median();
            (Some((8 * size * plan.flows.len()) as f64 * messages as f64 / time_us / 1e3), None)
        };
        Ok(TimedSize { size_bytes: size as u64, messages, gbit_s, time_us, samples_us })
    }

    fn ends(&self, plan: &TestPlan) -> Vec<[String; 2]> {
        plan.flows
            .iter()
            .map(|flow| {
                flow.peers.map(|rank| {
                    format!("{} {}", self.peers[rank].host, self.peers[rank].rails[flow.rail])
                })
            })
            .collect()
    }

    fn memory(&self) -> String {
        if self.peers.iter().any(|peer| peer.on_gpu) { "gpu" } else { "host" }.into()
    }

    fn time(&mut self, plan: &TestPlan, wanted: Duration) -> Outcome<Timed> {
        let prepared = self.ask(plan, |rank| Order::Prepare {
            rank,
            plan: plan.clone(),
            peers: self.peers.clone(),
            limit: self.limit,
        })?;
        let addresses: Vec<_> =
            prepared
                .into_iter()
                .flat_map(|reply| {
                    if let Reply::Addresses(addresses) = reply { addresses } else { Vec::new() }
                })
                .collect();
        // A key to memory goes only to the other end of its flow.
        self.ask(plan, |rank| {
            Order::Connect(
                addresses
                    .iter()
                    .filter(|((flow, starts), _)| {
                        plan.flows[*flow].peers[usize::from(*starts)] == rank
                    })
                    .cloned()
                    .collect(),
            )
        })?;
        let points = plan
            .sizes
            .iter()
            .map(|&size| self.point(plan, size, wanted))
            .collect::<Outcome<_>>()?;
        let counters = self.ask(plan, |_| Order::Finish)?.into_iter().flat_map(|reply| {
            if let Reply::Counters(counters) = reply { counters } else { Default::default() }
        });
        Ok(Timed {
            test: plan.test,
            verb: plan.verb,
            queue_pairs: plan.queue_pairs,
            memory: self.memory(),
            flows: self.ends(plan),
            points,
            counters: counters.collect(),
        })
    }

    /// Times one test unless the folder has it. One that failed before is tried again.
    fn take(
        &mut self,
        plan: &TestPlan,
        options: &RdmaOptions,
        class: Class,
        session: &Session,
    ) -> Result<Taken> {
        let settings = format!(
            "{} memory, sizes {:?}, samples of {:?}",
            self.memory(),
            plan.sizes,
            options.sample
        );
        let command: Vec<String> = ["railcast measure rdma".into(), settings]
            .into_iter()
            .chain(class.in_words())
            .chain(self.ends(plan).iter().map(|ends| ends.join(" to ")))
            .collect();
        let work = |file: &mut std::fs::File| {
            session.announce(&format!("timing {}", plan.name))?;
            let (text, ending) = match self.time(plan, options.sample) {
                Ok(timed) => (
                    serde_json::to_string(&timed).expect("it is plain data"),
                    (Status::Ok, Some(0)),
                ),
                Err(Setback::Run(error)) => return Err(error),
                Err(Setback::Test(why)) => match self.ask(plan, |_| Order::Abandon) {
                    Err(Setback::Run(error)) => return Err(error),
                    _ => (why, (Status::Failed, None)),
                },
            };
            writeln!(file, "{text}")
                .map(|()| ending)
                .map_err(|error| trouble(session.folder.path(), error))
        };
        let name = format!("rdma/{}.json", plan.name);
        summed_up(&session.folder.take(
            &name,
            RunSubject::Rdma,
            &command,
            |earlier| Ok(earlier.is_ok()),
            work,
        )?)
    }

    fn run_plans(
        &mut self,
        options: &RdmaOptions,
        class: Class,
        session: &mut Session,
    ) -> Result<()> {
        let rails = self.peers[0].rails.len();
        if let Some(odd) = self.peers.iter().find(|peer| peer.rails.len() != rails) {
            return Err(Error::failed(format!(
                "the leader has {rails} rails, but {} has {} ({}); a port is down, or choose them with --rails",
                excerpt(&odd.host),
                odd.rails.len(),
                odd.rails.join(",")
            )));
        }
        if let Some(odd) = self.peers.iter().find(|peer| peer.rails != self.peers[0].rails) {
            (session.tell)(&format!(
                "warning: the leader's {} are paired with {} on {}",
                self.peers[0].rails.join(","),
                odd.rails.join(","),
                excerpt(&odd.host)
            ));
        }
        for &test in
            if options.tests.is_empty() { RdmaTest::value_variants() } else { &options.tests }
        {
            let plans = plan::of(test, options, self.peers.len(), rails);
            if plans.is_empty() {
                session.done.missing.push(plan::too_few(test));
            }
            for plan in plans {
                if plan.polls_memory() && self.peers.iter().any(|peer| peer.on_gpu) {
                    session.done.missing.push(format!(
                        "{}: a CPU cannot watch a GPU's memory, so take the latency of SEND",
                        plan.name
                    ));
                    continue;
                }
                let taken = self.take(&plan, options, class, session)?;
                session.done.runs.push(taken);
            }
        }
        Ok(())
    }

    pub fn run(mut self, options: &RdmaOptions, class: Class, session: &mut Session) -> Result<()> {
        let outcome = self.run_plans(options, class, session);
        let last = Order::Stop(outcome.as_ref().err().map(|error| error.message().into()));
        for line in self.lines.iter() {
            // A worker that has gone needs no order to stop.
            _ = line.send(&last);
        }
        outcome
    }
}

fn slowest(times: &[f64]) -> f64 {
    times.iter().copied().fold(0.0, f64::max)
}

fn absent(came: &[(usize, Peer)], (count, hosts): (usize, &[String]), limit: Duration) -> Error {
    let short = |host: &str| host.split('.').next().unwrap_or(host).to_owned();
    let missing: Vec<&str> = hosts
        .iter()
        .filter(|host| came.iter().all(|(_, peer)| short(&peer.host) != short(host)))
        .map(String::as_str)
        .collect();
    let here: Vec<String> = came
        .iter()
        .map(|(_, peer)| format!("{} {}", excerpt(&peer.host), peer.rails.join(",")))
        .collect();
    let named =
        if missing.is_empty() { String::new() } else { format!(" ({})", missing.join(", ")) };
    Error::failed(format!(
        "{} of {count} peers did not come in {limit:?}{named}; here are {}",
        count - came.len(),
        here.join("; ")
    ))
}
