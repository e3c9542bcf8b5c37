//! What it costs this CPU to add blocks of floats: all in one pass, and two at a time.

use std::hint::black_box;
use std::time::{Duration, Instant};

use clap::Args;

use super::folder::RunSubject;
use super::{Session, host_name};
use crate::base::error::{Error, Result};
use crate::base::units::Bytes;
use crate::model::scenario::parse_size;

const MAX_BLOCKS: usize = 16;
/// As many floats as the vector registers of any CPU hold at once.
const LANES: usize = 32;
const SAMPLES: usize = 3;
/// A sample repeats its work for this long, so that the clock's resolution does not show.
const SHORTEST: Duration = Duration::from_millis(1);
/// Sixteen blocks of this size are more than one core has of cache.
const PAST_CACHES: Bytes = Bytes::mib(16);
pub const LARGEST: Bytes = Bytes::mib(100);

/// How reduction on the CPU is timed.
#[derive(Args)]
#[group(id = "reduction")]
pub struct ReductionOptions {
    /// The largest block; 17 are held at once
    #[arg(short = 'e', long = "maxbytes", value_name = "SIZE", default_value = "100M", value_parser = parse_size)]
    pub(super) largest: Bytes,
}

impl ReductionOptions {
    /// With blocks of up to a size such as `100M`.
    pub fn up_to(size: &str) -> Result<Self> {
        Ok(Self { largest: parse_size(size)? })
    }
}

type Adding = fn(&mut [[f32; LANES]], &[&[[f32; LANES]]]);

fn added(a: [f32; LANES], b: &[f32; LANES]) -> [f32; LANES] {
    std::array::from_fn(|lane| a[lane] + b[lane])
}

fn in_one_pass(sum: &mut [[f32; LANES]], blocks: &[&[[f32; LANES]]]) {
    for (place, sum) in sum.iter_mut().enumerate() {
        *sum = blocks[1..].iter().fold(blocks[0][place], |sum, block| added(sum, &block[place]));
    }
}

fn two_at_a_time(sum: &mut [[f32; LANES]], blocks: &[&[[f32; LANES]]]) {
    in_one_pass(sum, &blocks[..2]);
    for block in &blocks[2..] {
        for (sum, part) in sum.iter_mut().zip(*block) {
            *sum = added(*sum, part);
        }
    }
}

/// Rows of CSV, one for each sample.
fn time(size: Bytes) -> Result<String> {
    let length = size.0 as usize / size_of::<[f32; LANES]>();
    let blocks: Vec<Vec<[f32; LANES]>> =
        (1..=MAX_BLOCKS).map(|block| vec![[block as f32; LANES]; length]).collect();
    let (blocks, mut sum): (Vec<&[_]>, _) =
        (blocks.iter().map(Vec::as_slice).collect(), vec![[0.0; LANES]; length]);
    let mut rows = String::from("size_bytes,blocks,method,time_us\n");
    for count in 2..=MAX_BLOCKS {
        for (method, add) in [("one-pass", in_one_pass as Adding), ("two-at-a-time", two_at_a_time)]
        {
            sum.fill([-1.0; LANES]);
            let mut calls = 1;
            let mut sample = |calls: u32| {
                let start = Instant::now();
                for _ in 0..calls {
                    add(black_box(&mut sum), black_box(&blocks[..count]));
                }
                start.elapsed()
            };
            while sample(calls) < SHORTEST {
                calls *= 2;
            }
            rows.extend((0..SAMPLES).map(|_| {
                format!(
                    "{},{count},{method},{:.4}\n",
                    size.0,
                    sample(calls).as_secs_f64() * 1e6 / f64::from(calls)
                )
            }));
            if sum.iter().any(|lanes| *lanes != [(count * (count + 1) / 2) as f32; LANES]) {
                return Err(Error::failed(format!(
                    "reducing {count} buffers of {size} gave a wrong sum"
                )));
            }
        }
    }
    Ok(rows)
}

/// From the rows of one size that is too large for a cache: the size, and the best rate at which its blocks were read, in GB/s.
pub fn memory_rate(rows: &str) -> Option<(Bytes, f64)> {
    let size = Bytes(rows.lines().nth(1)?.split(',').next()?.parse().ok()?);
    let time_us = best_time_us(size, "one-pass", rows);
    (size >= PAST_CACHES && time_us.is_normal())
        .then(|| (size, MAX_BLOCKS as f64 * size.as_f64() / time_us / 1e3))
}

fn best_time_us(size: Bytes, method: &str, rows: &str) -> f64 {
    let start = format!("{},{MAX_BLOCKS},{method},", size.0);
    rows.lines()
        .filter_map(|row| row.strip_prefix(&start)?.parse().ok())
        .fold(f64::INFINITY, f64::min)
}

fn summary(size: Bytes, rows: &str) -> String {
    let best = |method: &str| best_time_us(size, method, rows);
    format!(
        "{MAX_BLOCKS} buffers of {size}: {:.2} us in one pass, {:.2} us two at a time",
        best("one-pass"),
        best("two-at-a-time")
    )
}

pub fn measure(options: &ReductionOptions, session: &mut Session) -> Result<()> {
    if !(1024..=LARGEST.0).contains(&options.largest.0) {
        return Err(Error::bad_input(format!(
            "the largest buffer must be from 1 KiB to the limit of {LARGEST}"
        )));
    }
    let largest = options.largest.0 / 1024 * 1024;
    for size in (5..)
        .map(|power| 1 << (2 * power))
        .take_while(|&size| size < largest)
        .chain([largest])
        .map(Bytes)
    {
        let command = ["railcast", "measure", "reduction", &size.0.to_string()].map(String::from);
        let stored = session.folder.take_text(
            &format!("reduction/{}/{}.csv", host_name(), size.0),
            RunSubject::Reduction,
            &command,
            || {
                session.announce(&format!("reducing buffers of {size}"))?;
                time(size)
            },
        )?;
        session.done.runs.push(stored.summed_up(summary(size, &stored.text()?)));
    }
    Ok(())
}
