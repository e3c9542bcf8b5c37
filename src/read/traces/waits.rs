//! Which kernels wait for which, from a profile that gives only their times.

use std::collections::BTreeMap;

use crate::model::trace::{Event, Evidence, Work};

/// A kernel that was waiting for an event starts within this time of it.
const PROMPT_S: f64 = 30e-6;
/// It has visibly waited if its GPU was idle for so many times the delay. In a job that its host
/// holds back, a kernel often starts just after a call by chance.
const IDLE_OVER_DELAY: f64 = 4.0;
/// How many launches back a kernel's input is looked for.
const LOOK_BACK: usize = 64;

fn start(event: &Event) -> f64 {
    event.start_s.unwrap_or(0.0)
}

fn end(event: &Event) -> f64 {
    start(event) + event.seconds.unwrap_or(0.0)
}

/// `events` are in the order of their starts, and `launches` rise in the order of their launches.
/// Waits within one stream are not added.
pub fn infer(events: &mut [Event], launches: &[u64]) {
    add_inputs(events, launches);
    add_consumers(events);
}

/// A kernel on a stream of its own waits for the work that was launched before it.
fn add_inputs(events: &mut [Event], launches: &[u64]) {
    let mut order = Vec::from_iter(0..events.len());
    order.sort_by_key(|&place| launches[place]);
    let mut launched: Vec<usize> = Vec::new();
    for place in order {
        let own = &events[place];
        let has_ended = |&&before: &&usize| before < place && end(&events[before]) <= start(own);
        let input = launched.iter().rev().take(LOOK_BACK).find(has_ended);
        if let Some(&input) = input.filter(|&&input| events[input].stream != own.stream) {
            events[place].wait_for(input, Evidence::Certain);
        }
        if events[place].call().is_none() {
            launched.push(place);
        }
    }
}

/// A call that was hidden shows no wait. Its result may have been needed by the very next kernel,
/// or only at the end of the step. A job that fetches ahead needs it as it makes the next call.
fn add_consumers(events: &mut [Event]) {
    let (calls, others): (Vec<usize>, Vec<usize>) =
        (0..events.len()).partition(|&place| matches!(events[place].work, Work::Call(_)));
    let mut next_on_stream = BTreeMap::new();
    for &call in calls.iter().rev() {
        let own = events[call].clone();
        let first_from = |among: &[usize], time: f64| {
            among.partition_point(|&place| place <= call || start(&events[place]) < time)
        };
        let next_call = next_on_stream.insert(own.stream, start(&own));
        let first = first_from(&others, end(&own));
        let mut waits = Vec::new();
        if let Some(&consumer) = others.get(first) {
            let idle_since =
                first.checked_sub(1).map_or(0.0, |before| end(&events[others[before]]));
            let [delay, idle] =
                [end(&own), idle_since].map(|since| start(&events[consumer]) - since);
            let evidence = if delay <= PROMPT_S && idle >= IDLE_OVER_DELAY * delay {
                Evidence::Certain
            } else if idle_since <= start(&own) {
                Evidence::Likely
            } else {
                Evidence::Possible
            };
            waits.push((consumer, evidence));
        }
        let fetching =
            next_call.and_then(|time| others.get(first_from(&others, time.max(end(&own)))));
        waits.extend(fetching.map(|&consumer| (consumer, Evidence::Likely)));
        let chained = calls.get(first_from(&calls, end(&own)));
        let chained = chained.filter(|&&next| start(&events[next]) - end(&own) <= PROMPT_S);
        waits.extend(chained.map(|&next| (next, Evidence::Likely)));
        for (consumer, evidence) in waits {
            events[consumer].wait_for(call, evidence);
        }
    }
}
