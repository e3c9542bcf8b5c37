//! Training steps of the largest jobs.

use railcast::{Options, Scenario};

use crate::{RUNS, median_seconds, verdict};

pub fn report_all() {
    for (name, batch) in [("llama3-405b", 2048), ("deepseek-v3", 15360)] {
        let [usual, longer] = [batch, 10 * batch].map(|batch| {
            median_seconds(RUNS, || {
                let mut options = Options::default();
                options.overrides = vec![format!("job.global_batch={batch}")];
                Ok(Scenario::from_text(railcast::example(name)?, options)?.step()?.calls.len())
            })
        });
        verdict(&format!("a step of {name}"), usual, 5.0, "s");
        verdict("  ten times the micro batches, against that", longer / usual, 2.0, "times");
    }
}
