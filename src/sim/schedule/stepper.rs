//! Steps through work slice by slice. It keeps no time: its caller says when things have happened.
//!
//! A slice may start when the slice before it has left the sender, what it waits for has arrived,
//! and the receiver has room. Room is made when a slice has arrived and been passed on.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::{Handle, Task, Transfer, Work};
use crate::base::units::id;

id!(/** A transfer under way. Ids are used again once a transfer has ended. */ TransferId(u32));

/// What the caller must do next.
#[derive(Clone, Copy, Debug)]
pub enum Signal {
    /// Send this slice; then call [`Stepper::left`] and, in order, [`Stepper::arrived`].
    Send { id: TransferId, slice: u32 },
    /// Carry word of one free slot back to the sender; then call [`Stepper::credited`].
    Credit { id: TransferId },
}

struct ActiveTransfer {
    transfer: Transfer,
    /// Its place among the hops of its stage.
    position: u32,
    work: usize,
    lag: u32,
    upstream: SmallVec<[TransferId; 2]>,
    downstream: SmallVec<[TransferId; 2]>,
    started: u32,
    left: u32,
    /// Slices of which the first bytes have arrived, where those are passed straight on.
    begun: u32,
    arrived: u32,
    freed: u32,
    credited: u32,
}

/// The transfers of one piece of work.
struct ActiveWork {
    handle: Handle,
    transfers: SmallVec<[TransferId; 1]>,
    unfinished: usize,
}

#[derive(Default)]
pub struct Stepper {
    transfers: Vec<ActiveTransfer>,
    spare_transfers: Vec<TransferId>,
    works: Vec<ActiveWork>,
    spare_works: Vec<usize>,
    signals: VecDeque<Signal>,
    /// How often a piece of work has begun or ended.
    pub changes: u64,
}

impl Stepper {
    pub fn next_signal(&mut self) -> Option<Signal> {
        self.signals.pop_front()
    }

    pub fn transfer(&self, id: TransferId) -> &Transfer {
        &self.transfers[id.index()].transfer
    }

    pub fn handle(&self, id: TransferId) -> Handle {
        self.works[self.transfers[id.index()].work].handle
    }

    pub fn position(&self, id: TransferId) -> usize {
        self.transfers[id.index()].position as usize
    }

    /// The transfers of each piece of work that is under way.
    pub fn works(&self) -> impl Iterator<Item = &[TransferId]> {
        self.works.iter().map(|work| &work.transfers[..]).filter(|transfers| !transfers.is_empty())
    }

    /// How many of its slices could be left out without touching those that have begun, or their credits.
    pub fn slices_to_spare(&self, id: TransferId) -> u32 {
        let ActiveTransfer { transfer, started, freed, .. } = self.transfers[id.index()];
        transfer.slices.saturating_sub((started + 1).max(freed + u32::from(transfer.window)))
    }

    pub fn skip(&mut self, id: TransferId, slices: u32) {
        let transfer = &mut self.transfers[id.index()].transfer;
        transfer.bytes.0 =
            (transfer.slice_bytes() * f64::from(transfer.slices - slices)).ceil() as u64;
        transfer.slices -= slices;
    }

    pub fn left(&mut self, id: TransferId) {
        self.transfers[id.index()].left += 1;
        self.try_start(id);
    }

    pub fn credited(&mut self, id: TransferId) {
        self.transfers[id.index()].credited += 1;
        self.try_start(id);
    }

    /// The first bytes of a slice have arrived, and the next hops may start on them.
    pub fn began_to_arrive(&mut self, id: TransferId) {
        self.transfers[id.index()].begun += 1;
        self.start_downstream(id);
    }

    /// How many slices have all that they are made of. No others can leave a hop whole.
    pub fn supplied(&self, id: TransferId) -> u32 {
        let active = &self.transfers[id.index()];
        let arrived = active.upstream.iter().map(|up| self.transfers[up.index()].arrived);
        arrived.min().map_or(u32::MAX, |least| least + active.lag)
    }

    /// Whether any of its slices has left the sender.
    pub fn has_left(&self, id: TransferId) -> bool {
        self.transfers[id.index()].left > 0
    }

    pub fn downstream(&self, id: TransferId) -> SmallVec<[TransferId; 2]> {
        self.transfers[id.index()].downstream.clone()
    }

    fn start_downstream(&mut self, id: TransferId) {
        for next in 0..self.transfers[id.index()].downstream.len() {
            self.try_start(self.transfers[id.index()].downstream[next]);
        }
    }

    /// Returns the handle of its work, if this was the last slice of that.
    pub fn arrived(&mut self, id: TransferId) -> Option<Handle> {
        self.transfers[id.index()].arrived += 1;
        self.start_downstream(id);
        self.free_slots(id);
        let active = &self.transfers[id.index()];
        let work = &mut self.works[active.work];
        work.unfinished -= usize::from(active.arrived == active.transfer.slices);
        if work.unfinished > 0 {
            return None;
        }
        self.changes += 1;
        self.spare_transfers.extend(work.transfers.drain(..));
        self.spare_works.push(active.work);
        Some(work.handle)
    }

    pub fn open(&mut self, handle: Handle, work: Work) {
        self.changes += 1;
        let slot = self.spare_works.pop().unwrap_or(self.works.len());
        let mut transfers = SmallVec::<[TransferId; 1]>::new();
        match work {
            Work::Transfer(transfer) => transfers.push(self.add(transfer, 0, slot, 0)),
            Work::Ring(ring) => {
                for (position, &hop) in ring.hops.iter().enumerate() {
                    transfers.push(self.add(hop, position, slot, ring.lag));
                }
                for position in 0..transfers.len() {
                    self.feed(transfers[position], transfers[(position + 1) % transfers.len()]);
                }
            }
            Work::Pipeline(hops) => {
                for (position, hop) in hops.iter().enumerate() {
                    transfers.push(self.add(hop.send, position, slot, 0));
                    for before in hop.upstream() {
                        self.feed(transfers[before], transfers[position]);
                    }
                }
            }
        }
        for &id in &transfers {
            self.try_start(id);
        }
        put(&mut self.works, slot, ActiveWork { handle, unfinished: transfers.len(), transfers });
    }

    fn add(&mut self, transfer: Transfer, position: usize, work: usize, lag: u32) -> TransferId {
        let id = self.spare_transfers.pop().unwrap_or(TransferId::new(self.transfers.len()));
        let active = ActiveTransfer {
            transfer,
            position: position as u32,
            work,
            lag,
            upstream: SmallVec::new(),
            downstream: SmallVec::new(),
            started: 0,
            left: 0,
            begun: 0,
            arrived: 0,
            freed: 0,
            credited: 0,
        };
        put(&mut self.transfers, id.index(), active);
        id
    }

    fn feed(&mut self, from: TransferId, to: TransferId) {
        self.transfers[from.index()].downstream.push(to);
        self.transfers[to.index()].upstream.push(from);
    }

    fn try_start(&mut self, id: TransferId) {
        let active = &self.transfers[id.index()];
        let slice = active.started;
        let can_send = slice == active.left
            && slice
                < active.transfer.slices.min(active.credited + u32::from(active.transfer.window));
        if can_send
            && active
                .upstream
                .iter()
                .map(|up| &self.transfers[up.index()])
                .all(|up| up.arrived.max(up.begun) + active.lag > slice)
        {
            self.transfers[id.index()].started += 1;
            self.signals.push_back(Signal::Send { id, slice });
            for before in 0..self.transfers[id.index()].upstream.len() {
                self.free_slots(self.transfers[id.index()].upstream[before]);
            }
        }
    }

    fn free_slots(&mut self, id: TransferId) {
        let active = &self.transfers[id.index()];
        // A plain message lands where it belongs, and holds no buffer.
        let has_buffer = !matches!(active.transfer.copy.task, Task::Plain { .. });
        let passed_on = active
            .downstream
            .iter()
            .filter(|_| has_buffer)
            .map(|next| self.transfers[next.index()].started.saturating_sub(active.lag));
        // The last slots are never needed again, so no credit outlives its transfer.
        let needed = active.transfer.slices.saturating_sub(active.transfer.window.into());
        let free = passed_on.fold(active.arrived.min(needed), u32::min);
        self.signals.extend((active.freed..free).map(|_| Signal::Credit { id }));
        self.transfers[id.index()].freed = free;
    }
}

/// Stores into a slot that is either in use again or one past the end.
fn put<T>(slots: &mut Vec<T>, index: usize, value: T) {
    match slots.get_mut(index) {
        Some(slot) => *slot = value,
        None => slots.push(value),
    }
}
