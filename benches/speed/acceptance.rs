//! Accepting a large fleet by the command, beside importing its logs. Its memory is that of its process.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use crate::import::log;
use crate::{median, scale, verdict};

pub const JOB: &str = "RAILCAST_BENCH_COMMAND";
const NODES: usize = 1024;
const LOGS: usize = 10_000;

/// In the job's own process.
pub fn run(line: &str) {
    let arguments = Vec::from_iter(line.split(' ').map(OsString::from));
    assert_eq!(railcast::cli::main(Vec::new(), &arguments), 0);
    eprint!("\n{}", scale::peak_mib().unwrap_or(f64::NAN));
}

/// Seconds and MiB.
fn timed(line: &str, folder: &Path) -> (f64, f64) {
    let once = |_| {
        let start = Instant::now();
        let mut command = Command::new(std::env::current_exe().expect("it has a path"));
        let output = command.env(JOB, line).current_dir(folder).output().expect("it starts");
        let mib = String::from_utf8_lossy(&output.stderr)
            .lines()
            .last()
            .and_then(|own| own.parse::<f64>().ok());
        (start.elapsed().as_secs_f64(), mib.expect("the job runs"))
    };
    let (seconds, mib) = (0..3).map(once).unzip();
    (median(seconds), median(mib))
}

pub fn report_all() -> std::io::Result<()> {
    let folder = tempfile::tempdir()?;
    let site = format!(
        "node.gpu = 'h100-sxm'\nrails = {{ count = 8, rate = '400G' }}\nfabric.hosts = 'n[0000-{}]'",
        NODES - 1
    );
    fs::write(folder.path().join("site.toml"), site)?;
    fs::create_dir(folder.path().join("logs"))?;
    for number in 0..LOGS {
        let (first, round) = (number % NODES, number / NODES);
        let hosts =
            if round == 0 { vec![first] } else { vec![first, (first + 5 * round * round) % NODES] };
        // One host in fifty is slow, and so is one leaf.
        let is_slow = hosts.iter().any(|host| host % 50 == 7 || (round > 0 && host / 32 == 3));
        let noise = 1.0 + 0.015 * (number as f64).sin();
        fs::write(
            folder.path().join(format!("logs/{number}.log")),
            log(&hosts, noise * if is_slow { 1.2 } else { 1.0 }),
        )?;
    }
    let (import_s, _) = timed("import logs", folder.path());
    println!("{:58} {import_s:9.3} s", "import 10,000 logs from 1,024 nodes");
    for (job, sources) in
        [("accept them, with the page", "site.toml logs"), ("the same with no scenario", "logs")]
    {
        let (seconds, mib) =
            timed(&format!("accept {sources} --html page.html --exit-zero"), folder.path());
        verdict(job, seconds, 3.0 * import_s + 5.0, "s");
        verdict("  its memory", mib, 1024.0, "MiB");
    }
    Ok(())
}
