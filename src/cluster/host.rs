//! Each node's build and its troubles, from each moment on. Nodes that are alike share one kind.

use super::node::NodeGraph;
use crate::error::{Error, Result};
use crate::scenario::{NodeSpec, Rails, Setup, Target, Trouble};
use crate::units::{NodeId, Picos};

const MOST_KINDS: usize = 4096;

/// One kind of node.
#[derive(Clone, Debug)]
pub struct Host {
    pub node: NodeSpec,
    pub rails: Rails,
    pub graph: NodeGraph,
    /// As a library finds it: with neither ACS nor misplaced NICs.
    pub seen: NodeGraph,
    pub gdr: bool,
    /// RDMA has failed, and its traffic goes over TCP.
    pub sockets: bool,
    pub nvls: bool,
    /// By GPU.
    pub slowdown: Vec<f64>,
    pub delay: Vec<Picos>,
}

#[derive(Clone, Debug)]
pub struct Hosts {
    pub kinds: Vec<Host>,
    /// By epoch and node.
    kind_of: Vec<Vec<u16>>,
}

impl Host {
    pub fn new(node: &NodeSpec, rails: &Rails, troubles: &[Trouble]) -> Self {
        let visible: Vec<Trouble> = troubles
            .iter()
            .copied()
            .filter(|trouble| matches!(trouble, Trouble::PcieDegraded { .. }))
            .collect();
        let sockets = troubles.contains(&Trouble::TcpFallback) || !rails.link.rdma;
        let mut host = Self {
            node: node.clone(),
            rails: rails.clone(),
            graph: NodeGraph::build(
                node,
                rails,
                troubles,
                node.acs || troubles.contains(&Trouble::Acs),
            ),
            seen: NodeGraph::build(node, rails, &visible, false),
            gdr: rails.gdr && !sockets && !troubles.contains(&Trouble::GdrOff),
            sockets,
            nvls: node.switch_adds() && !troubles.contains(&Trouble::NvlsOff),
            slowdown: vec![1.0; node.gpus],
            delay: vec![Picos::ZERO; node.gpus],
        };
        for trouble in troubles {
            let &Trouble::Straggler { gpu, slowdown, delay } = trouble else { continue };
            for index in (0..node.gpus).filter(|&index| gpu.is_none_or(|gpu| gpu.index() == index))
            {
                host.slowdown[index] = host.slowdown[index].max(slowdown);
                host.delay[index] = host.delay[index].max(delay);
            }
        }
        host
    }
}

impl Hosts {
    /// `starts` are the times at which the epochs begin.
    pub fn build(setup: &Setup, nodes: usize, starts: &[Picos]) -> Result<Self> {
        let builds: Vec<_> = setup.builds().collect();
        let mut keys: Vec<(usize, Vec<Trouble>)> = Vec::new();
        let faults: Vec<_> = setup
            .faults
            .iter()
            .filter(|fault| matches!(fault.target, Target::Inside { .. }))
            .collect();
        let mut kind = |node: usize, time: Picos| {
            let struck = faults.iter().filter(|fault| fault.at <= time).filter_map(|fault| {
                match fault.target {
                    Target::Inside { node: only, trouble }
                        if only.is_none_or(|only| only == node) =>
                    {
                        Some(trouble)
                    }
                    _ => None,
                }
            });
            let key = (setup.build_of(node), struck.collect());
            keys.iter().position(|known| *known == key).unwrap_or_else(|| {
                keys.push(key);
                keys.len() - 1
            }) as u16
        };
        let kind_of =
            starts.iter().map(|&time| (0..nodes).map(|node| kind(node, time)).collect()).collect();
        if keys.len() > MOST_KINDS {
            return Err(Error::bad_input(format!(
                "the nodes and their faults are past the limit of {MOST_KINDS} kinds"
            )));
        }
        let kinds = keys
            .iter()
            .map(|(build, troubles)| Host::new(builds[*build].0, builds[*build].1, troubles));
        Ok(Self { kinds: kinds.collect(), kind_of })
    }

    pub fn kind(&self, node: NodeId, epoch: usize) -> usize {
        self.kind_of[epoch][node.index()].into()
    }
}
