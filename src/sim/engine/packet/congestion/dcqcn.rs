//! DCQCN's sender, as published (SIGCOMM 2015) and as ConnectX NICs are parameterised.
//! They are two algorithms: the first forgets congestion in about 14 ms, the second in 0.2 ms.

use super::CongestionControl;
use crate::base::units::{Bytes, Picos, Rate};
use crate::model::scenario::Dcqcn;

/// What both have. Rates are in GB/s.
struct Rates {
    settings: Dcqcn,
    line: f64,
    current: f64,
    target: f64,
    alpha: f64,
    risen_since_cut: bool,
    timer_stage: u32,
    timer_due: Picos,
    alpha_due: Picos,
}

impl Rates {
    fn new(settings: Dcqcn, line_rate: Rate, now: Picos) -> Self {
        let line = line_rate.gbs();
        let timer_due = now + settings.rate_timer;
        let alpha_due = now + settings.alpha_period;
        Self {
            settings,
            line,
            current: line,
            target: line,
            alpha: 1.0,
            risen_since_cut: false,
            timer_stage: 0,
            timer_due,
            alpha_due,
        }
    }

    fn cut(&mut self, now: Picos) {
        if self.settings.always_clamp || self.risen_since_cut {
            self.target = self.current;
        }
        self.current = (self.current * (1.0 - self.alpha / 2.0).max(self.settings.least_kept))
            .max(self.settings.min_rate.gbs().min(self.line));
        (self.risen_since_cut, self.timer_stage, self.timer_due) =
            (false, 0, now + self.settings.rate_timer);
    }

    fn rise(&mut self, step_gbs: f64) {
        self.target = (self.target + step_gbs).min(self.line);
        self.current = (self.current + self.target) / 2.0;
        self.risen_since_cut = true;
    }

    /// Whether the rate timer has run out by `now`; if so, starts it again. Back at line rate it rests.
    fn timer_fires(&mut self, now: Picos) -> bool {
        let fires = self.timer_due <= now && self.current < self.line * (1.0 - 1e-9);
        self.timer_due =
            if fires { self.timer_due + self.settings.rate_timer } else { self.timer_due };
        fires
    }

    /// Lets alpha decay through all the periods with no CNP that have ended by `now`.
    fn forget(&mut self, now: Picos) {
        if self.alpha_due <= now {
            let periods = (now - self.alpha_due).0 / self.settings.alpha_period.0 + 1;
            self.alpha *= (1.0 - self.settings.gain).powi(periods.min(1 << 30) as i32);
            self.alpha_due += Picos(periods * self.settings.alpha_period.0);
        }
    }

    fn remember(&mut self) {
        self.alpha += self.settings.gain * (1.0 - self.alpha);
    }
}

pub struct Published {
    rates: Rates,
    byte_stage: u32,
    bytes: Bytes,
}

impl Published {
    pub fn new(settings: Dcqcn, line_rate: Rate, now: Picos) -> Self {
        Self { rates: Rates::new(settings, line_rate, now), byte_stage: 0, bytes: Bytes::ZERO }
    }

    fn rise(&mut self) {
        let Dcqcn { recovery_steps, additive, hyper, .. } = self.rates.settings;
        let least = self.byte_stage.min(self.rates.timer_stage);
        let most = self.byte_stage.max(self.rates.timer_stage);
        self.rates.rise(if most < recovery_steps {
            0.0
        } else if least > recovery_steps {
            hyper.gbs() * f64::from(least - recovery_steps + 1)
        } else {
            additive.gbs()
        });
    }
}

impl CongestionControl for Published {
    fn on_cnp(&mut self, now: Picos) {
        self.rate(now);
        self.rates.forget(now);
        self.rates.cut(now);
        self.rates.remember();
        self.rates.alpha_due = now + self.rates.settings.alpha_period;
        self.byte_stage = 0;
        self.bytes = Bytes::ZERO;
    }

    fn on_sent(&mut self, bytes: Bytes) {
        self.bytes += bytes;
        if self.rates.settings.byte_counter.is_some_and(|counter| self.bytes >= counter) {
            self.bytes = Bytes::ZERO;
            self.byte_stage += 1;
            self.rise();
        }
    }

    fn rate(&mut self, now: Picos) -> Option<Rate> {
        while self.rates.timer_fires(now) {
            self.rates.timer_stage += 1;
            self.rise();
        }
        Some(Rate::from_gbs(self.rates.current))
    }

    fn next_change(&self) -> Picos {
        self.rates.next_rise()
    }
}

impl Rates {
    fn next_rise(&self) -> Picos {
        if self.current < self.line * (1.0 - 1e-9) { self.timer_due } else { Picos::NEVER }
    }
}

/// CNPs only raise flags, which two clocks then act on.
pub struct ConnectX {
    rates: Rates,
    cut_gap: Picos,
    cut_due: Picos,
    cut_wanted: bool,
    alpha_wanted: bool,
}

impl ConnectX {
    pub fn new(settings: Dcqcn, cut_gap: Picos, line_rate: Rate, now: Picos) -> Self {
        let mut rates = Rates::new(settings, line_rate, now);
        rates.current *= settings.first_rate;
        Self { rates, cut_gap, cut_due: now + cut_gap, cut_wanted: false, alpha_wanted: false }
    }

    /// Runs the alpha clock and the rate timer up to `now`.
    fn run_clocks(&mut self, now: Picos) {
        let rates = &mut self.rates;
        if self.alpha_wanted && rates.alpha_due <= now {
            rates.remember();
            rates.alpha_due += rates.settings.alpha_period;
            self.alpha_wanted = false;
        }
        rates.forget(now);
        while rates.timer_fires(now) {
            let Dcqcn { recovery_steps, additive, hyper, .. } = rates.settings;
            rates.rise(
                [0.0, additive.gbs(), hyper.gbs()]
                    [(rates.timer_stage.cmp(&recovery_steps) as i8 + 1) as usize],
            );
            rates.timer_stage += 1;
        }
    }

    fn cut_if_due(&mut self, now: Picos) {
        if self.cut_wanted && self.cut_due <= now {
            self.run_clocks(self.cut_due);
            self.rates.cut(self.cut_due);
            self.cut_wanted = false;
        }
    }
}

impl CongestionControl for ConnectX {
    fn on_cnp(&mut self, now: Picos) {
        self.cut_if_due(now);
        self.run_clocks(now);
        if self.cut_due <= now {
            self.cut_due = self.cut_due
                + Picos(((now - self.cut_due).0 / self.cut_gap.0 + 1) * self.cut_gap.0);
        }
        self.cut_wanted = true;
        self.alpha_wanted = true;
    }

    fn rate(&mut self, now: Picos) -> Option<Rate> {
        self.cut_if_due(now);
        if self.rates.timer_due <= now {
            self.run_clocks(now);
        }
        Some(Rate::from_gbs(self.rates.current))
    }

    fn next_change(&self) -> Picos {
        self.rates.next_rise()
    }
}
