//! How a sender that sprays picks the entropy value of each packet, from what came back on each.

use std::collections::VecDeque;

use super::event::Route;
use super::prefetch::Lines;
use crate::base::random::Random;
use crate::base::units::Picos;
use crate::model::scenario::PathChoice;

const WORST_PENALTY: u8 = 15;
const REPS_RING: usize = 8;
/// After a time-out, REPS keeps to the values that it knows for this long, and then tries so many new ones.
const REPS_FREEZE: Picos = Picos(10_000_000_000);
const REPS_EXPLORES: u8 = 16;
/// How often MRC probes a path that it has retired. No figure is published.
const PROBE_PERIOD: Picos = Picos(1_000_000_000);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Echo {
    Clear,
    Marked,
    /// Before the last hop, which no other path avoids.
    Trimmed,
    TimedOut,
}

#[repr(C)]
pub struct Entropy {
    pub lines: Lines,
    choice: PathChoice,
    random: Random,
    /// By value: how many more turns it sits out.
    penalties: Vec<u8>,
    /// Each pass takes the values in an order of its own.
    step: usize,
    order: Vec<u16>,
    /// Values that came back unmarked, and are still to be used again.
    clear: VecDeque<u16>,
    /// REPS's last few of those, used or not.
    known: VecDeque<u16>,
    frozen_until: Option<Picos>,
    exploring: u8,
    /// Values on which a packet vanished, and when each is next to be probed.
    retired: VecDeque<(u16, Picos)>,
}

impl Entropy {
    pub fn new(choice: PathChoice, values: usize, seed: u64) -> Self {
        let values = if choice == PathChoice::Random { 0 } else { values };
        Self {
            lines: Lines::default(),
            choice,
            random: Random::new(seed),
            penalties: vec![0; values],
            step: 0,
            order: (0..values as u16).collect(),
            clear: VecDeque::new(),
            known: VecDeque::new(),
            frozen_until: None,
            exploring: 0,
            retired: VecDeque::new(),
        }
    }

    pub fn next(&mut self) -> u16 {
        match self.choice {
            PathChoice::Random => self.random.below(Route::ENTROPY_VALUES) as u16,
            PathChoice::Oblivious => self.next_in_pass(),
            PathChoice::Bitmap => self.next_unpenalised(),
            PathChoice::Mixed => self.clear.pop_front().unwrap_or_else(|| self.next_unpenalised()),
            PathChoice::Reps => self.next_recycled(),
            PathChoice::Rotation => self.next_in_rotation(),
        }
    }

    fn next_in_pass(&mut self) -> u16 {
        // It is shuffled as it goes, since a short flow uses few of its values.
        if self.choice != PathChoice::Rotation {
            let other = self.step + self.random.below(self.order.len() - self.step);
            self.order.swap(self.step, other);
        }
        let value = self.order[self.step];
        self.step = if self.step + 1 == self.order.len() { 0 } else { self.step + 1 };
        value
    }

    /// Each draw takes one off the penalty of the first value that it skips.
    fn next_unpenalised(&mut self) -> u16 {
        let mut value = self.next_in_pass();
        let penalty = &mut self.penalties[usize::from(value)];
        if *penalty > 0 {
            *penalty -= 1;
            for _ in 0..self.order.len() {
                value = self.next_in_pass();
                if self.penalties[usize::from(value)] == 0 {
                    break;
                }
            }
        }
        value
    }

    fn next_recycled(&mut self) -> u16 {
        let any = self.random.below(self.order.len()) as u16;
        if self.exploring > 0 {
            self.exploring -= 1;
            return any;
        } else if self.frozen_until.is_none() || self.known.is_empty() {
            return self.clear.pop_front().unwrap_or(any);
        }
        self.known.rotate_left(1);
        self.known[0]
    }

    fn next_in_rotation(&mut self) -> u16 {
        for _ in 0..self.order.len() {
            let value = self.next_in_pass();
            match &mut self.penalties[usize::from(value)] {
                0 => return value,
                &mut WORST_PENALTY => {}
                penalty => *penalty = 0,
            }
        }
        self.next_in_pass()
    }

    pub fn hear(&mut self, value: u16, echo: Echo, now: Picos) {
        let Some(penalty) = self.penalties.get_mut(usize::from(value)) else { return };
        match (self.choice, echo) {
            (PathChoice::Random | PathChoice::Oblivious, _) => {}
            (PathChoice::Reps, _) => self.hear_for_reps(value, echo, now),
            (PathChoice::Mixed, Echo::Clear) => self.clear.push_back(value),
            (PathChoice::Rotation, _) if *penalty == WORST_PENALTY => {}
            (_, Echo::Clear) => {}
            (PathChoice::Rotation, Echo::TimedOut) => {
                *penalty = WORST_PENALTY;
                self.retired.push_back((value, now + PROBE_PERIOD));
            }
            (PathChoice::Rotation, _) => *penalty = 1,
            (_, Echo::Marked) => *penalty = (*penalty + 1).min(WORST_PENALTY),
            (_, Echo::Trimmed) => *penalty = (*penalty + 4).min(WORST_PENALTY),
            (_, Echo::TimedOut) => *penalty = WORST_PENALTY,
        }
    }

    fn hear_for_reps(&mut self, value: u16, echo: Echo, now: Picos) {
        if echo == Echo::TimedOut && self.exploring == 0 {
            self.frozen_until.get_or_insert(now + REPS_FREEZE);
        }
        if self.frozen_until.take_if(|until| now > *until).is_some() {
            self.clear.clear();
            self.known.clear();
            self.exploring = REPS_EXPLORES;
        }
        for ring in [&mut self.clear, &mut self.known].into_iter().filter(|_| echo == Echo::Clear) {
            ring.push_back(value);
            if ring.len() > REPS_RING {
                ring.pop_front();
            }
        }
    }

    /// A retired value that is now to be probed.
    pub fn due_probe(&mut self, now: Picos) -> Option<u16> {
        let &(value, _) = self.retired.front().filter(|own| own.1 <= now)?;
        self.retired.pop_front();
        self.retired.push_back((value, now + PROBE_PERIOD));
        Some(value)
    }

    pub fn restore(&mut self, value: u16) {
        if let Some(place) = self.retired.iter().position(|own| own.0 == value) {
            self.retired.remove(place);
            self.penalties[usize::from(value)] = 0;
        }
    }
}
