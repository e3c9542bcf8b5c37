//! Progress on standard error, if that is a terminal. It appears only once a question has taken a while.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::Progress;

const QUIET_FOR: Duration = Duration::from_secs(2);
const REDRAW_EVERY: Duration = Duration::from_millis(200);

pub struct Bar {
    drawn: ProgressBar,
    /// The work that has begun, and that which is done.
    work: [AtomicU64; 2],
    warnings: Mutex<BTreeSet<String>>,
}

impl Progress for Bar {
    fn add_work(&self, amount: f64) {
        self.work[0].fetch_add(amount as u64, Relaxed);
    }

    fn advance(&self, amount: f64) {
        if amount > 0.0 {
            self.work[1].fetch_add(amount as u64, Relaxed);
        }
    }

    fn warn(&self, warning: &str) {
        if self.warnings.lock().is_ok_and(|mut told| told.insert(warning.into())) {
            self.tell(&format!("warning: {warning}"));
        }
    }
}

impl Bar {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            drawn: ProgressBar::hidden(),
            work: Default::default(),
            warnings: Mutex::default(),
        })
    }

    pub fn tell(&self, message: &str) {
        self.drawn.suspend(|| super::tell(message));
    }

    /// Does some work, and shows how it is getting on.
    pub fn follow<T>(&self, work: impl FnOnce() -> T) -> T {
        if !io::stderr().is_terminal() {
            return work();
        }
        let (working, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || self.draw_until(&ended));
            let answer = work();
            drop(working);
            answer
        })
    }

    /// A question may have several stages. Each has its own estimate, which starts when the last is done.
    fn draw_until(&self, ended: &mpsc::Receiver<()>) {
        let start = Instant::now();
        let (mut stage_start, mut before) = (start, 0);
        self.drawn
            .set_style(ProgressStyle::with_template("{spinner} {msg}").expect("it is a template"));
        while ended.recv_timeout(REDRAW_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
            let [begun, done] = self.work.each_ref().map(|amount| amount.load(Relaxed));
            if done >= begun {
                (stage_start, before) = (Instant::now(), done);
            }
            if start.elapsed() >= QUIET_FOR {
                if self.drawn.is_hidden() {
                    self.drawn.set_draw_target(ProgressDrawTarget::stderr());
                }
                self.drawn.set_message(message(
                    start.elapsed(),
                    stage_start.elapsed(),
                    done - before,
                    begun.saturating_sub(before),
                ));
                self.drawn.tick();
            }
        }
        self.drawn.finish_and_clear();
    }
}

fn message(in_all: Duration, in_stage: Duration, done: u64, begun: u64) -> String {
    let whole =
        |seconds: f64| humantime::format_duration(Duration::from_secs(seconds.round() as u64));
    let working = format!("working for {}", whole(in_all.as_secs_f64()));
    match done as f64 / begun as f64 {
        part if part > 0.0 && part < 1.0 => {
            format!(
                "{working}: {:.0}% done, about {} left",
                100.0 * part,
                whole((in_stage.as_secs_f64() * (1.0 / part - 1.0)).max(1.0))
            )
        }
        _ => working,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_is_from_the_present_stage() {
        let [in_all, in_stage] = [70, 30].map(Duration::from_secs);
        assert_eq!(
            message(in_all, in_stage, 1, 4),
            "working for 1m 10s: 25% done, about 1m 30s left"
        );
        assert_eq!(message(in_all, in_stage, 0, 0), "working for 1m 10s");
    }
}
