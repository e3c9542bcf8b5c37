//! Running other programs, for a bounded time.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use wait_timeout::ChildExt;

use super::folder::{Ending, Status};
use crate::base::error::{Error, Result, printable};
use crate::read::{decode, plain};

/// A launcher is given this long to end its ranks.
const GRACE: Duration = Duration::from_secs(15);

/// A child that does not outlive this.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        // A launcher that is killed outright leaves its ranks running, so it is asked first.
        #[cfg(unix)]
        if matches!(self.0.try_wait(), Ok(None)) {
            _ = rustix::process::kill_process(
                rustix::process::Pid::from_child(&self.0),
                rustix::process::Signal::TERM,
            );
            _ = self.0.wait_timeout(GRACE);
        }
        _ = self.0.kill();
        _ = self.0.wait_timeout(GRACE);
    }
}

/// On the path, or among the administrator's tools, most of which need no root.
pub fn find(program: &str) -> Option<PathBuf> {
    which::which(program)
        .or_else(|_| which::which_in(program, Some("/usr/sbin:/sbin:/opt/rocm/bin"), "."))
        .ok()
}

pub fn for_a_shell(command: &[String]) -> String {
    shell_words::join(command)
}

/// With both its streams written to `output`.
pub fn run(command: &[String], output: &File, limit: Duration) -> Result<Ending> {
    let run = || {
        let program = find(&command[0]).unwrap_or_else(|| command[0].clone().into());
        let child = Command::new(program)
            .args(&command[1..])
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?)
            .spawn()?;
        Running(child).0.wait_timeout(limit)
    };
    Ok(
        match run().map_err(|error| Error::failed(format!("cannot run {}: {error}", command[0])))? {
            Some(exit) => (if exit.success() { Status::Ok } else { Status::Failed }, exit.code()),
            None => (Status::TimedOut, None),
        },
    )
}

fn not_kept(error: std::io::Error) -> Error {
    Error::failed(format!("cannot keep a command's output: {error}"))
}

/// What a command has printed into a file.
pub fn written_to(mut file: &File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map_err(not_kept)?;
    Ok(decode(&bytes))
}

/// How a command ended, and what it printed on both its streams.
pub fn capture(command: &[String], limit: Duration) -> Result<(Status, String)> {
    let file = tempfile::tempfile().map_err(not_kept)?;
    let (status, _) = run(command, &file, limit)?;
    Ok((status, written_to(&file)?))
}

/// What a command prints, if it ends well and in time.
pub fn output(command: &[&str], limit: Duration) -> Option<String> {
    let command: Vec<String> = command.iter().map(ToString::to_string).collect();
    capture(&command, limit).ok().filter(|(status, _)| *status == Status::Ok).map(|(_, text)| text)
}

/// The line of some output that most likely says why it failed.
pub fn last_words(output: &str) -> Option<String> {
    let output = plain(output);
    let lines = || output.lines().map(str::trim).filter(|line| line.contains(char::is_alphabetic));
    let is_error = |line: &&str| {
        ["error", "fail", "not found", "denied", "refused"]
            .iter()
            .any(|word| line.to_lowercase().contains(word))
    };
    lines()
        .find(is_error)
        .or(lines().next_back())
        .map(|line| printable(&String::from_iter(line.chars().take(200))))
}

/// Each has a thread of its own, since it only waits for another program.
pub fn side_by_side<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(items.iter().map(|item| scope.spawn(|| work(item))));
        threads.into_iter().map(|thread| thread.join().expect("it does not panic")).collect()
    })
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn only_a_command_that_ends_in_time_gives_its_output() {
        assert_eq!(output(&["echo", "here"], Duration::from_secs(60)).unwrap(), "here\n");
        assert_eq!(output(&["sleep", "30"], Duration::from_millis(50)), None);
    }
}
