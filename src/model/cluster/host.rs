//! Each node's build and its troubles, from each moment on. Nodes that are alike share one kind.

use std::collections::BTreeMap;

use super::node::NodeGraph;
use crate::base::error::{Error, Result};
use crate::base::units::{NodeId, Picos};
use crate::model::scenario::{Fault, FaultTarget, NodeSpec, Rails, Setup, Trouble};

const MAX_KINDS: usize = 4096;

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
            .filter(|trouble| {
                matches!(trouble, Trouble::PcieDegraded { .. } | Trouble::NvlinkDegraded { .. })
            })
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
            gdr: rails.gdr
                && node.gpu.has_peer_access()
                && !sockets
                && !troubles.contains(&Trouble::GdrOff),
            sockets,
            nvls: node.switch_reduces() && !troubles.contains(&Trouble::NvlsOff),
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
        // By the node that they are on, if it is just one.
        let mut troubles: BTreeMap<Option<usize>, Vec<(&Fault, Trouble)>> = BTreeMap::new();
        for fault in &setup.faults {
            if let FaultTarget::Inside { node, trouble } = fault.target {
                troubles.entry(node).or_default().push((fault, trouble));
            }
        }
        let mut keys: Vec<(usize, Vec<Trouble>)> = Vec::new();
        let mut kind = |node: usize, time: Picos| {
            let listed = [None, Some(node)].map(|on| troubles.get(&on)).into_iter().flatten();
            let struck = listed.flatten().filter(|own| own.0.is_in_force(time)).map(|own| own.1);
            let key = (setup.build_of(node), struck.collect());
            match keys.iter().position(|known| *known == key).unwrap_or(keys.len()) {
                MAX_KINDS => Err(Error::bad_input(format!(
                    "the nodes and their faults are past the limit of {MAX_KINDS} kinds"
                ))),
                place => {
                    if place == keys.len() {
                        keys.push(key);
                    }
                    Ok(place as u16)
                }
            }
        };
        let at_start = |&time: &Picos| (0..nodes).map(|node| kind(node, time)).collect();
        let kind_of = starts.iter().map(at_start).collect::<Result<_>>()?;
        let kinds = keys
            .iter()
            .map(|(build, troubles)| Host::new(builds[*build].0, builds[*build].1, troubles));
        Ok(Self { kinds: kinds.collect(), kind_of })
    }

    pub fn kind(&self, node: NodeId, epoch: usize) -> usize {
        self.kind_of[epoch][node.index()].into()
    }
}
