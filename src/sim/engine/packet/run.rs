//! The event loop of one partition.

use super::event::{Device, Mail, PortId, QpId, Reminder, SenderId};
use super::network::{Delivery, Network, Post};
use super::scheduler::{Key, LONGEST_WINDOW};
use super::store::PacketId;
use crate::base::error::{Error, Result};
use crate::base::units::Picos;

/// One large write can take minutes to arrive, so it asks after so many events whether to go on.
const EVENTS_BETWEEN_QUESTIONS: u64 = 1 << 16;

impl Network<'_> {
    /// A host's request, which a device of this partition acts on at `time`.
    pub(super) fn add_post(&mut self, device: Device, time: Picos, post: Post) {
        let number = self.first_post.wrapping_add(self.posts.len() as u32);
        self.posts.push_back(Some(post));
        self.scheduler.remind_later(device, time, Reminder::Post, number, 0);
    }

    pub(super) fn send_mail(&mut self, partition: u16, time: Picos, mail: Mail) {
        self.first_sent = self.first_sent.min(time);
        self.outboxes[usize::from(partition)].push(mail);
    }

    /// Takes in what another partition sent.
    pub(super) fn take_mail(&mut self, inbox: &mut Vec<Mail>) {
        for mail in inbox.drain(..) {
            match mail {
                Mail::Packet(time, packet) => {
                    let port = &self.ports[packet.link.index()];
                    self.scheduler.expect(time, port.far_end, port.input, self.packets.add(packet));
                }
                Mail::Frame { time, kind, port, lane } => self.take_frame(time, kind, port, lane),
                Mail::Credit { time, size, port, lane } => self.take_credit(port, lane, time, size),
            }
        }
    }

    pub(super) fn deliver(&mut self, tag: u64, now: Picos) {
        self.first_delivery = self.first_delivery.min(now);
        self.deliveries.push(Delivery { time: now, tag });
    }

    /// Runs until `limit`, or until `reaction` after its first delivery, when a host may answer that.
    pub fn run_until(
        &mut self,
        limit: Picos,
        reaction: Picos,
        is_cancelled: impl Fn() -> bool,
    ) -> Result<()> {
        let span = self.lookahead.min(LONGEST_WINDOW).since(Picos(1)).min(reaction);
        loop {
            let limit = limit.min(self.first_delivery + reaction);
            let fault = self.fabric.epochs.get(self.epoch + 1).map(|next| next.from - self.skipped);
            let start = self.scheduler.earliest();
            if let Some(now) = fault.filter(|&time| time <= start.unwrap_or(limit).min(limit)) {
                self.enter_epoch(self.epoch + 1, now);
                continue;
            }
            let Some(start) = start.filter(|&start| start <= limit) else { return Ok(()) };
            // A fault and a sample of the history are each of the whole network at one moment.
            let pause = fault.unwrap_or(Picos::NEVER).min(self.recorder.sample_after(start));
            let questions = self.events / EVENTS_BETWEEN_QUESTIONS;
            self.run_window(start, limit.min(start + span).min(pause - Picos(1)))?;
            if self.events / EVENTS_BETWEEN_QUESTIONS > questions && is_cancelled() {
                return Err(Error::cancelled());
            }
        }
    }

    /// For a network that is one partition. Runs until `limit`, and returns what was delivered.
    #[cfg(test)]
    pub fn deliveries_until(&mut self, limit: Picos) -> std::vec::Drain<'_, Delivery> {
        self.run_until(limit, Picos::NEVER, || false).expect("it is never cancelled");
        self.deliveries.drain(..)
    }

    fn run_window(&mut self, start: Picos, end: Picos) -> Result<()> {
        for turn in 0..self.scheduler.open(start, end) {
            self.fetch_for_turns_after(turn);
            let arrivals = self.scheduler.begin_turn(turn);
            if !arrivals.is_empty() {
                self.sample_until(start);
            }
            let mut left = arrivals.iter();
            loop {
                let arrival = left.next().map(|&key| Key(key));
                while let Some(key) = self.scheduler.reminder_before(arrival.unwrap_or(Key::LAST)) {
                    let now = self.scheduler.time(key);
                    match key.reminder() {
                        (Reminder::Wake, port, _) => {
                            self.sample_until(now);
                            self.woken(PortId(port), now);
                        }
                        (kind, subject, lane) => self.act_on(kind, subject, lane, now)?,
                    }
                }
                let Some(key) = arrival else { break };
                self.arrive(key.packet(), self.scheduler.time(key));
            }
            self.events += self.scheduler.end_turn(arrivals) as u64;
        }
        self.scheduler.close();
        Ok(())
    }

    #[inline(never)]
    fn act_on(&mut self, kind: Reminder, subject: u32, lane: u8, now: Picos) -> Result<()> {
        // Timers may be left for long after the run, and are no part of its history.
        if !matches!(kind, Reminder::Timeout | Reminder::Watchdog) {
            self.sample_until(now);
        }
        match kind {
            Reminder::Pause => self.pause(PortId(subject), lane, now),
            Reminder::Resume => self.resume(PortId(subject), lane, now),
            Reminder::Wake => self.woken(PortId(subject), now),
            Reminder::Watchdog => self.watch(PortId(subject), lane, now),
            Reminder::Pace => self.resume_pace(SenderId(subject), now),
            Reminder::Timeout => self.check_timer(SenderId(subject), now),
            Reminder::CnpDue => self.send_cnp(QpId(subject), now),
            Reminder::GrantDue => self.send_grant(subject, now),
            Reminder::Drained => self.end_journey(PacketId(subject), now),
            Reminder::Post => return self.act_on_post(subject, now),
        }
        Ok(())
    }

    fn act_on_post(&mut self, number: u32, now: Picos) -> Result<()> {
        let post = self.posts[number.wrapping_sub(self.first_post) as usize].take();
        while let Some(None) = self.posts.front() {
            self.posts.pop_front();
            self.first_post = self.first_post.wrapping_add(1);
        }
        match post.expect("each has one reminder") {
            Post::Write { sender, bytes, waits_for } => {
                _ = self.write(sender, bytes, waits_for, now)?
            }
            Post::AskForSum { reduction, member } => self.ask_for_sum(reduction, member, now),
        }
        Ok(())
    }
}
