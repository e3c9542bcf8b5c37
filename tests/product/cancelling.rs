//! A question that is cancelled ends soon, with an error, and leaves nothing behind.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use railcast::{ErrorKind, Options, Progress, Render, Result, Scenario, Vary};

/// Cancels once it has been asked so many times.
#[derive(Default)]
struct Fuse {
    asked: AtomicUsize,
    limit: AtomicUsize,
}

impl Progress for Fuse {
    fn add_work(&self, _: f64) {}

    fn advance(&self, _: f64) {}

    fn is_cancelled(&self) -> bool {
        self.asked.fetch_add(1, Relaxed) >= self.limit.load(Relaxed)
    }
}

impl Fuse {
    fn reset(&self, limit: usize) -> usize {
        self.limit.store(limit, Relaxed);
        self.asked.swap(0, Relaxed)
    }
}

const SLOW_PAIR: &str = "node = { gpu = 'h100-sxm', gpus = 2 }
    rails = { count = 2, rate = '400G' }
    case = [{ nodes = 2, size = '4G', measured_gbs = 70, target_gbs = 250 }]";

#[test]
fn no_question_answers_once_it_is_cancelled() {
    let questions: [fn(&Scenario) -> Result<String>; 9] = [
        |site| Ok(site.predict()?.to_json()),
        |site| Ok(site.check()?.to_json()),
        |site| Ok(site.baseline(0.05)?.to_json()),
        |site| Ok(site.suite(None)?.to_json()),
        |site| Ok(site.sweep(&Vary::new(["rails.count=1,2"]))?.to_json()),
        |site| Ok(site.search(&Vary::default(), None)?.to_json()),
        |site| Ok(site.diagnose()?.to_json()),
        |site| Ok(site.calibrate()?.to_json()),
        |site| Ok(site.decide()?.to_json()),
    ];
    let fuse = Arc::new(Fuse::default());
    let open = || {
        fuse.reset(usize::MAX);
        let mut options = Options::default();
        options.progress = Some(fuse.clone());
        options.overrides = vec!["fabric.nodes=2".into()];
        Scenario::from_text(SLOW_PAIR, options).unwrap()
    };
    for (place, ask) in questions.into_iter().enumerate() {
        let whole = ask(&open()).unwrap();
        let checks = fuse.reset(usize::MAX);
        for limit in [0, checks / 2, checks - 1] {
            let site = open();
            fuse.reset(limit);
            assert_eq!(ask(&site).unwrap_err().kind(), ErrorKind::Cancelled, "{place} at {limit}");
            assert!(limit > 0 || fuse.reset(0) <= checks / 4 + 4, "{place} went on");
            if limit == checks / 2 {
                fuse.reset(usize::MAX);
                assert_eq!(ask(&site).unwrap(), whole, "{place} kept what it found meanwhile");
            }
        }
    }
}
