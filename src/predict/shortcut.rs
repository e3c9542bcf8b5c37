//! When the flow engine may run a smaller schedule in place of the whole.

use rustc_hash::FxHashMap;

use super::Prepared;
use crate::library::{MOST_RANKS_IN_PAIRS, Plan, Shortcut};
use crate::routing::Router;
use crate::scenario::{Case, Routing, Shortcuts};
use crate::units::{NicId, NodeId};

/// The rounds of the two runs from which a sampled call's time is drawn.
pub const SAMPLED_ROUNDS: [usize; 2] = [2, 8];
/// Smaller calls are quick as they are.
const FEWEST_RANKS_FOLDED: usize = 65;
/// On more NICs than this, following each share of traffic round dead links takes too long.
const MOST_NICS_UNPOOLED: usize = 2048;

pub fn pools_damage(case: &Case, router: &Router) -> bool {
    let is_wanted = case.shortcuts == Shortcuts::Sample
        || (case.shortcuts == Shortcuts::Auto && router.fabric.nic_count() > MOST_NICS_UNPOOLED);
    is_wanted && router.is_damaged()
}

fn first_that_holds<const N: usize>(reasons: [(bool, &'static str); N]) -> Option<&'static str> {
    reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
}

impl Prepared<'_> {
    pub(super) fn shortcut(&self) -> Option<Shortcut> {
        let member = &self.members[0];
        let case = member.case;
        match case.shortcuts {
            _ if self.irregularity().is_some() => None,
            Shortcuts::Auto if case.ranks() <= MOST_RANKS_IN_PAIRS => (case.op.is_exchange()
                && case.ranks() >= FEWEST_RANKS_FOLDED)
                .then(|| self.period(&member.nodes))?
                .map(|nodes| Shortcut::Symmetry { nodes }),
            Shortcuts::Auto | Shortcuts::Sample => {
                let sample = Shortcut::Sample { rounds: SAMPLED_ROUNDS[1] };
                self.against_sampling().is_none().then_some(sample)
            }
            Shortcuts::None => None,
        }
    }

    /// What rules out every shortcut.
    fn irregularity(&self) -> Option<&'static str> {
        let fabric = &self.cluster.fabric;
        first_that_holds([
            (self.members.len() > 1, "it runs beside other cases"),
            (self.members[0].case.split.is_some(), "it is split"),
            (fabric.epochs.len() > 1, "a fault comes in mid-run"),
            (fabric.blocks.is_empty(), "its fabric is given as a graph"),
        ])
    }

    /// Why a part of the call cannot stand for the whole.
    pub(super) fn against_sampling(&self) -> Option<&'static str> {
        let (case, routing) = (self.members[0].case, self.router.routing);
        let is_exchange = case.op.is_exchange();
        // In the last three, which flows collide depends on the very flows that a sample leaves out.
        self.irregularity().or(first_that_holds([
            (case.shortcuts == Shortcuts::None, "its shortcuts are \"none\""),
            (routing == Routing::Flowlet, "its routing is by flowlets"),
            (is_exchange && case.setup.fabric.polarized, "its hashing is polarized"),
            (
                is_exchange && routing == Routing::Static && self.router.has_dead_links(),
                "its static routes go round dead links",
            ),
        ]))
    }

    /// The count of nodes after which the job's nodes and switches repeat themselves, if they do.
    fn period(&self, nodes: &[NodeId]) -> Option<usize> {
        let (router, fabric, setup) =
            (&self.router, &self.cluster.fabric, &self.members[0].case.setup);
        let is_even = router.is_pooled()
            && setup.faults.is_empty()
            && self.cluster.hosts.kinds.len() == 1
            && setup.node.nvlink_domain_nodes == 1;
        is_even.then_some(())?;
        let blocks = |place: usize| {
            let ports = (0..fabric.rails)
                .flat_map(move |rail| fabric.ports_of((nodes[place], NicId::new(rail))));
            ports.flat_map(|port| router.blocks_above(fabric.ends(port.uplink).1))
        };
        let first: Vec<usize> = blocks(0).collect();
        let period = (1..nodes.len())
            .take_while(|&place| blocks(place).any(|block| first.contains(&block)))
            .count()
            + 1;
        // Each block must be of one copy, and stand for just one block of the first.
        let (mut originals, mut copies) = (FxHashMap::default(), FxHashMap::default());
        let repeats = (0..nodes.len()).all(|place| {
            blocks(place).zip(blocks(place % period)).all(|(own, original)| {
                let like = (place / period, original);
                *originals.entry(own).or_insert(like) == like
                    && *copies.entry(like).or_insert(own) == own
                    && fabric.blocks[own].uplinks == fabric.blocks[original].uplinks
            })
        });
        (repeats && nodes.len().is_multiple_of(period)).then_some(period)
    }

    /// The name of each inexact shortcut in a plan, and a note on it.
    pub(super) fn approximations(
        &self,
        plan: &Plan,
        is_exact_fold: bool,
        pooled: bool,
    ) -> Vec<(&'static str, String)> {
        let rounds = plan.rounds.map_or(String::new(), |[kept, all]| {
            format!(", and {kept} of each channel's {all} rounds")
        });
        let all = [
            plan.window.as_ref().filter(|_| !is_exact_fold).map(|ranks| ("sampled", format!("it simulated {} GPUs that stand for all{rounds}", ranks.len()))),
            (!plan.unseen.is_empty()).then(|| ("pruned", "it simulated one node of each kind and role, and of the others only their load between switches".into())),
            (pooled && self.router.pools_damage).then(|| ("pooled", "it took each block's live uplinks as one link".into())),
        ];
        all.into_iter()
            .flatten()
            .map(|(name, how)| (name, format!("an inexact shortcut was taken ({name}): {how}")))
            .collect()
    }
}
