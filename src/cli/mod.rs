//! The command line: arguments, output and exit status. It is no part of the promised Rust interface.

mod arguments;
mod bar;
mod verbs;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};

use clap::{CommandFactory, Parser};

use crate::ErrorKind;
use crate::api::requests::{BAD_INPUT, Notice, RUN_FAILED, Request, repeatable_command};
use arguments::Cli;
use bar::Bar;

/// As much as a main thread has.
const STACK_BYTES: usize = 8 << 20;

fn parse(arguments: &[OsString]) -> std::result::Result<Cli, clap::Error> {
    Cli::try_parse_from([&"railcast".into()].into_iter().chain(arguments))
}

/// Every command with each of its flags, a line each.
pub fn flags() -> Vec<String> {
    fn of(command: &clap::Command, path: &str) -> Vec<String> {
        let path = format!("{path} {}", command.get_name());
        let names = command.get_arguments().flat_map(|own| {
            own.get_long()
                .map(|long| format!("--{long}"))
                .into_iter()
                .chain(own.get_short().map(|short| format!("-{short}")))
        });
        let own = names.map(|name| format!("{path} {name}")).chain([path.clone()]);
        own.chain(command.get_subcommands().flat_map(|inner| of(inner, &path)))
            .map(|line| line.trim().into())
            .collect()
    }
    of(&Cli::command(), "")
}

/// Writes to standard error. A log keeps a message on one line, where it can be searched for.
fn tell(message: &str) {
    let mut stream = io::stderr();
    let text = if stream.is_terminal() { &crate::write::wrapped(message) } else { message };
    // If it is closed, there is nobody to tell.
    let _ = writeln!(stream, "{text}");
}

fn tell_notice(bar: &Bar, notice: Notice) {
    match notice {
        Notice::Warning(warning) => bar.tell(&format!("warning: {warning}")),
        Notice::Note(note) => bar.tell(&format!("note: {note}")),
        Notice::Step(step) => bar.tell(step),
    }
}

/// The whole program. Returns its exit status. `program` starts railcast on another node.
pub fn main(program: Vec<String>, arguments: &[OsString]) -> u8 {
    let cli = match parse(arguments) {
        Ok(cli) => cli,
        Err(help_or_error) => {
            let _ = help_or_error.print();
            return if help_or_error.use_stderr() { BAD_INPUT } else { 0 };
        }
    };
    let threads = rayon::ThreadPoolBuilder::new()
        .num_threads(cli.threads.map_or(0, usize::from))
        .stack_size(STACK_BYTES);
    let Ok(pool) = threads
        .build()
        .inspect_err(|error| tell(&format!("error: cannot start its threads: {error}")))
    else {
        return RUN_FAILED;
    };
    let bar = Bar::new();
    let teller = bar.clone();
    let outputs = cli.command.outputs();
    let request = Request {
        outputs: outputs.files(),
        command: repeatable_command(arguments),
        progress: bar.clone(),
        tell: Box::new(move |notice| tell_notice(&teller, notice)),
    };
    let answer = bar.follow(|| pool.install(|| verbs::answer(cli.command, &request, program)));
    let answer = match answer {
        Ok(answer) => answer,
        Err(error) => {
            tell(&format!("error: {error}"));
            return if error.kind() == ErrorKind::Failed { RUN_FAILED } else { BAD_INPUT };
        }
    };
    for note in answer.notes.iter() {
        tell(&format!("note: {note}"));
    }
    let printed = answer.printed(outputs.json);
    match io::stdout().write_all(printed.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            tell(&format!("error: cannot write the result: {error}"));
            RUN_FAILED
        }
        _ => answer.status,
    }
}
