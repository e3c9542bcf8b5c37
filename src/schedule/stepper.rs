//! Walks a schedule slice by slice. It keeps no time: its driver says when things have happened.
//!
//! A slice may start when the slice before it has left the sender, what it waits for has arrived,
//! and the receiver has room. Room is made when a slice has arrived and been passed on.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::{Agenda, Schedule, Task, Ticket, Transfer, Work};
use crate::error::Result;
use crate::units::id;

id!(/** A transfer under way. Ids are used again once a transfer has ended. */ StreamId(u32));

/// What the driver must do next.
#[derive(Clone, Copy, Debug)]
pub enum Signal {
    /// Send this slice; then call [`Stepper::left`] and, in order, [`Stepper::arrived`].
    Send { stream: StreamId, slice: u32 },
    /// Carry word of one free slot back to the sender; then call [`Stepper::credited`].
    Credit { stream: StreamId },
}

struct Stream {
    transfer: Transfer,
    /// Its place among the hops of its stage.
    position: u32,
    group: usize,
    lag: u32,
    upstream: SmallVec<[StreamId; 2]>,
    downstream: SmallVec<[StreamId; 2]>,
    started: u32,
    left: u32,
    arrived: u32,
    freed: u32,
    credited: u32,
}

/// The streams of one piece of work.
struct Group {
    ticket: Ticket,
    streams: SmallVec<[StreamId; 1]>,
    unfinished: usize,
}

pub struct Stepper<'a> {
    agenda: Agenda<'a>,
    streams: Vec<Stream>,
    spare_streams: Vec<StreamId>,
    groups: Vec<Group>,
    spare_groups: Vec<usize>,
    signals: VecDeque<Signal>,
}

impl<'a> Stepper<'a> {
    pub fn new(schedule: &'a Schedule) -> Self {
        Self {
            agenda: Agenda::new(schedule),
            streams: Vec::new(),
            spare_streams: Vec::new(),
            groups: Vec::new(),
            spare_groups: Vec::new(),
            signals: VecDeque::new(),
        }
    }

    pub fn begin(&mut self, lane: usize) {
        self.agenda.begin(lane);
    }

    pub fn next_signal(&mut self) -> Option<Signal> {
        while let Some((ticket, work)) = self.agenda.next_ready() {
            self.open(ticket, work);
        }
        self.signals.pop_front()
    }

    pub fn transfer(&self, stream: StreamId) -> &Transfer {
        &self.streams[stream.index()].transfer
    }

    pub fn lane(&self, stream: StreamId) -> usize {
        self.groups[self.streams[stream.index()].group].ticket.lane()
    }

    pub fn position(&self, stream: StreamId) -> usize {
        self.streams[stream.index()].position as usize
    }

    pub fn left(&mut self, stream: StreamId) {
        self.streams[stream.index()].left += 1;
        self.try_start(stream);
    }

    pub fn credited(&mut self, stream: StreamId) {
        self.streams[stream.index()].credited += 1;
        self.try_start(stream);
    }

    pub fn arrived(&mut self, id: StreamId) {
        self.streams[id.index()].arrived += 1;
        for next in 0..self.streams[id.index()].downstream.len() {
            self.try_start(self.streams[id.index()].downstream[next]);
        }
        self.free_slots(id);
        let stream = &self.streams[id.index()];
        let group = &mut self.groups[stream.group];
        group.unfinished -= usize::from(stream.arrived == stream.transfer.slices);
        if group.unfinished == 0 {
            self.spare_streams.extend(group.streams.drain(..));
            self.spare_groups.push(stream.group);
            self.agenda.finish(group.ticket);
        }
    }

    pub fn all_done(&self) -> Result<()> {
        self.agenda.all_done()
    }

    fn open(&mut self, ticket: Ticket, work: Work) {
        let group = self.spare_groups.pop().unwrap_or(self.groups.len());
        let mut streams = SmallVec::<[StreamId; 1]>::new();
        match work {
            Work::Transfer(transfer) => streams.push(self.add(transfer, 0, group, 0)),
            Work::Ring(ring) => {
                streams.extend(
                    ring.hops
                        .iter()
                        .enumerate()
                        .map(|(at, &hop)| self.add(hop, at, group, ring.lag)),
                );
                (0..streams.len())
                    .for_each(|at| self.feed(streams[at], streams[(at + 1) % streams.len()]));
            }
            Work::Pipeline(hops) => {
                for (at, hop) in hops.iter().enumerate() {
                    streams.push(self.add(hop.send, at, group, 0));
                    hop.upstream().for_each(|before| self.feed(streams[before], streams[at]));
                }
            }
        }
        streams.iter().for_each(|&stream| self.try_start(stream));
        put(&mut self.groups, group, Group { ticket, unfinished: streams.len(), streams });
    }

    fn add(&mut self, transfer: Transfer, position: usize, group: usize, lag: u32) -> StreamId {
        let id = self.spare_streams.pop().unwrap_or(StreamId::new(self.streams.len()));
        let stream = Stream {
            transfer,
            position: position as u32,
            group,
            lag,
            upstream: SmallVec::new(),
            downstream: SmallVec::new(),
            started: 0,
            left: 0,
            arrived: 0,
            freed: 0,
            credited: 0,
        };
        put(&mut self.streams, id.index(), stream);
        id
    }

    fn feed(&mut self, from: StreamId, to: StreamId) {
        self.streams[from.index()].downstream.push(to);
        self.streams[to.index()].upstream.push(from);
    }

    fn try_start(&mut self, id: StreamId) {
        let stream = &self.streams[id.index()];
        let slice = stream.started;
        let can_send = slice == stream.left
            && slice
                < stream.transfer.slices.min(stream.credited + u32::from(stream.transfer.window));
        if can_send
            && stream
                .upstream
                .iter()
                .all(|up| self.streams[up.index()].arrived + stream.lag > slice)
        {
            self.streams[id.index()].started += 1;
            self.signals.push_back(Signal::Send { stream: id, slice });
            for before in 0..self.streams[id.index()].upstream.len() {
                self.free_slots(self.streams[id.index()].upstream[before]);
            }
        }
    }

    fn free_slots(&mut self, id: StreamId) {
        let stream = &self.streams[id.index()];
        // A plain message lands where it belongs, and holds no buffer.
        let has_buffer = !matches!(stream.transfer.copy.task, Task::Plain { .. });
        let passed_on = stream
            .downstream
            .iter()
            .filter(|_| has_buffer)
            .map(|next| self.streams[next.index()].started.saturating_sub(stream.lag));
        // The last slots are never needed again, so no credit outlives its stream.
        let needed = stream.transfer.slices.saturating_sub(stream.transfer.window.into());
        let free = passed_on.fold(stream.arrived.min(needed), u32::min);
        self.signals.extend((stream.freed..free).map(|_| Signal::Credit { stream: id }));
        self.streams[id.index()].freed = free;
    }
}

/// Stores into a slot that is either in use again or one past the end.
fn put<T>(slots: &mut Vec<T>, index: usize, value: T) {
    match slots.get_mut(index) {
        Some(slot) => *slot = value,
        None => slots.push(value),
    }
}
