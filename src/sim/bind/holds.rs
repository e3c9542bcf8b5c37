//! What kept a job's queue pairs from sending, where no link was full.

use crate::base::units::Delay;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// The NIC's window for each queue pair.
    Window,
    CongestionControl,
    /// Waiting for a time-out, after a loss.
    Resends,
}

impl Hold {
    pub const ALL: [Self; 3] = [Self::Window, Self::CongestionControl, Self::Resends];
}

/// By [`Hold`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Holds {
    longest: [Delay; 3],
    /// Over all senders: how long they were held, and how long they had anything to send.
    held: [Delay; 3],
    busy: [Delay; 3],
    /// The most that one transfer waits on cables for the library's window to open, and its round trip.
    pub library_window: [Delay; 2],
}

impl Holds {
    /// Of one sender.
    pub fn add(&mut self, hold: Hold, held: Delay, busy: Delay) {
        let index = hold as usize;
        self.longest[index] = self.longest[index].max(held);
        self.held[index] += held;
        self.busy[index] += busy.max(held);
    }

    /// For a run that is so many times as long.
    pub fn scaled(self, factor: f64) -> Self {
        let [longest, held, busy] =
            [self.longest, self.held, self.busy].map(|times| times.map(|time| time * factor));
        Self { longest, held, busy, ..self }
    }

    pub fn with_library_window_of(self, other: Self) -> Self {
        Self { library_window: other.library_window, ..self }
    }

    pub fn note_flights(&mut self, waited: Delay, round_trip: Delay) {
        if waited > self.library_window[0] {
            self.library_window = [waited, round_trip];
        }
    }

    /// The part of a job that lasted so long: that of its worst sender, or else of all of them.
    pub fn share(&self, hold: Hold, time: Delay) -> f64 {
        let index = hold as usize;
        let of_all = self.held[index].0 / self.busy[index].0.max(time.0);
        (self.longest[index].0 / time.0).max(of_all).min(1.0)
    }
}
