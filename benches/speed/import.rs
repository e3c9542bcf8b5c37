//! Reading a very large log, and very many small ones.

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use railcast::Options;

use crate::{report, scale, verdict};

const DEBUG_LOG: &str = include_str!("../../tests/product/import/made-up/debug.log");
const NODES: usize = 256;

/// An all_reduce from 8 B to 8 GiB, which takes so many times as long as usual.
pub fn log(hosts: &[usize], slowdown: f64) -> String {
    let ranks = 8 * hosts.len();
    let rank = |rank: usize| {
        format!(
            "#  Rank {rank:2} Group  0 Pid 100 on n{:04} device {} [0000:{}1:00] NVIDIA H100 80GB HBM3\n",
            hosts[rank / 8],
            rank % 8,
            rank % 8
        )
    };
    let row = |power: u32| {
        let (size, time) = (1_u64 << power, slowdown * (30.0 + (1_u64 << power) as f64 / 250e3));
        let algbw = size as f64 / time / 1e3;
        let half = format!("{time:8.1} {algbw:7.2} {:7.2} 0", algbw * (2.0 - 2.0 / ranks as f64));
        format!("{size:12} {:12} float sum -1 {half} {half}\n", size / 4)
    };
    (0..ranks).map(rank).chain((3..34).map(row)).collect()
}

pub fn report_all() -> std::io::Result<()> {
    let folder = tempfile::tempdir()?;
    let import = |name: &str| {
        Ok(railcast::import(&[folder.path().join(name)], &Options::default())?.files.len())
    };
    let mut debug = BufWriter::new(File::create(folder.path().join("debug.log"))?);
    (0..=(1 << 30) / DEBUG_LOG.len()).try_for_each(|_| debug.write_all(DEBUG_LOG.as_bytes()))?;
    debug.flush()?;
    report("import a debug log of 1 GiB", 10.0, || import("debug.log"));
    verdict("  its memory", scale::peak_mib().unwrap_or(f64::NAN), 200.0, "MiB");
    fs::create_dir(folder.path().join("pairs"))?;
    for hosts in (0..NODES).flat_map(|first| (0..first).map(move |second| [first, second])) {
        fs::write(
            folder.path().join(format!("pairs/{}-{}.log", hosts[0], hosts[1])),
            log(&hosts, 1.0),
        )?;
    }
    report("import 32,640 pairwise logs", 30.0, || import("pairs"));
    Ok(())
}
