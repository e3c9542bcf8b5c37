//! SHARP, packet by packet: a switch waits for a packet from every child and sends one up; the
//! root's sum is copied down every branch.

use std::collections::VecDeque;

use super::connection::Sink;
use super::event::{Device, LAST, Packet, PortId, QpId};
use super::network::Network;
use crate::base::units::{JobId, Picos};
use crate::model::cluster::reverse;
use crate::model::routing::SharpTree;

/// A switch of a tree, or a member at the bottom of it.
#[derive(Clone, Default)]
struct TreeVertex {
    children: Vec<u32>,
    summed: u32,
    /// For each packet from `summed` on, how many children have sent it.
    counts: VecDeque<u32>,
}

/// One channel's use of a tree. A vertex has the number of the branch above it; the root is last.
pub struct Reduction {
    vertices: Vec<TreeVertex>,
    parents: Vec<u32>,
    /// The switch at the top.
    pub root: Device,
    /// By branch: its queue pair going up, and the one coming down.
    qps: Vec<[QpId; 2]>,
    /// By member: the tag for its slices going up, and for those coming down.
    pub tags: Vec<[u64; 2]>,
    /// The root's sums that are still to go down: each packet's size and flags.
    sums: VecDeque<(u32, u8)>,
    /// How many times members have said that they have room for a slice.
    asked: Vec<u32>,
    released: u32,
}

impl Network<'_> {
    pub fn open_reduction(&mut self, tree: &SharpTree, job: JobId, class: usize) -> u32 {
        let reduction = self.reductions.len() as u32;
        let root = tree.branches.len();
        let parents: Vec<u32> =
            tree.branches.iter().map(|branch| branch.parent.unwrap_or(root) as u32).collect();
        let mut vertices = vec![TreeVertex::default(); root + 1];
        let mut qps = Vec::new();
        for (branch, link) in (0..).zip(tree.branches.iter().map(|branch| branch.link)) {
            vertices[parents[branch as usize] as usize].children.push(branch);
            qps.push([
                self.connect_branch(
                    Sink::Reducer { reduction, branch },
                    PortId::of(link),
                    job,
                    class,
                ),
                self.connect_branch(
                    Sink::Copier { reduction, branch },
                    PortId::of(reverse(link)),
                    job,
                    class,
                ),
            ]);
        }
        let members = tree.members.len();
        let top =
            tree.branches.iter().find(|branch| branch.parent.is_none()).expect("a tree has a root");
        self.reductions.push(Reduction {
            vertices,
            parents,
            root: self.ports[top.link.index()].far_end,
            qps,
            tags: vec![[0; 2]; members],
            sums: VecDeque::new(),
            asked: vec![0; members],
            released: 0,
        });
        reduction
    }

    pub fn member_qp(&self, reduction: u32, member: usize) -> QpId {
        self.reductions[reduction as usize].qps[member][0]
    }

    pub(super) fn reduce_up(&mut self, index: u32, branch: u32, packet: Packet, now: Picos) {
        let reduction = &mut self.reductions[index as usize];
        let parent = reduction.parents[branch as usize] as usize;
        let vertex = &mut reduction.vertices[parent];
        // A tree that has lost a packet sums no more.
        if self.gave_up.is_some() {
            return;
        }
        let offset = (packet.sequence - vertex.summed) as usize;
        vertex.counts.resize(vertex.counts.len().max(offset + 1), 0);
        vertex.counts[offset] += 1;
        if vertex.counts[0] < vertex.children.len() as u32 {
            return;
        }
        vertex.counts.pop_front();
        vertex.summed += 1;
        if let Some(&[up, _]) = reduction.qps.get(parent) {
            return self.emit(up, packet, now);
        }
        reduction.sums.push_back((packet.size, packet.flags & LAST));
        if packet.flags & LAST != 0 {
            for member in 0..reduction.tags.len() {
                self.deliver(self.reductions[index as usize].tags[member][0], now);
            }
        }
    }

    /// A member has room for the next slice of the sum. It goes down when they all have.
    pub fn ask_for_sum(&mut self, index: u32, member: usize, now: Picos) {
        let reduction = &mut self.reductions[index as usize];
        reduction.asked[member] += 1;
        if reduction.asked.iter().rev().any(|&asked| asked == reduction.released) {
            return;
        }
        reduction.released += 1;
        let root = reduction.parents.len() as u32;
        while let Some((size, flags)) = self.reductions[index as usize].sums.pop_front() {
            self.copy_down(index, root, Packet { size, flags, ..Packet::default() }, now);
            if flags & LAST != 0 {
                break;
            }
        }
    }

    pub(super) fn copy_down(&mut self, index: u32, vertex: u32, packet: Packet, now: Picos) {
        let reduction = &self.reductions[index as usize];
        if let Some(&[_, tag]) =
            reduction.tags.get(vertex as usize).filter(|_| packet.flags & LAST != 0)
        {
            self.deliver(tag, now);
        }
        for child in 0..self.reductions[index as usize].vertices[vertex as usize].children.len() {
            let reduction = &self.reductions[index as usize];
            self.emit(
                reduction.qps[reduction.vertices[vertex as usize].children[child] as usize][1],
                packet,
                now,
            );
        }
    }

    /// A switch makes a packet of its own, which counts against no input.
    fn emit(&mut self, qp: QpId, like: Packet, now: Picos) {
        let connection = &self.connections[qp.index()];
        self.bytes_made += like.bytes();
        let mut packet = Packet { qp, flags: like.flags & LAST, lane: connection.lane, ..like };
        let out = connection.address(&mut packet);
        let id = self.packets.add(packet);
        self.offer(id, out, now);
    }
}
