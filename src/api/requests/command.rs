//! The command that a page gives for getting the same answer again.

use std::ffi::OsString;

/// The flags that say where the work or its output goes. A page is the same whichever were given.
const OUTPUT_FLAGS: [&str; 17] = [
    "--retest",
    "--csv",
    "--html",
    "--markdown",
    "--plot",
    "--junit",
    "--letter",
    "--table",
    "--superbench",
    "--superbench-rules",
    "--nhc",
    "--min-bw",
    "--output",
    "-o",
    "--slurm",
    "--shards",
    "--sbatch",
];

/// The command that gives the same answer.
pub fn repeatable_command(arguments: &[OsString]) -> String {
    let mut words = arguments.iter().map(|word| word.to_string_lossy());
    let mut kept = vec!["railcast".to_owned()];
    while let Some(word) = words.next() {
        match word.split_once('=') {
            _ if word.split('=').next() == Some("--freeze") => {
                _ = (word == "--freeze").then(|| words.next());
                if arguments.iter().all(|own| own != "--fleet") {
                    kept.push("--fleet".into());
                }
            }
            _ if OUTPUT_FLAGS.contains(&&*word) => _ = words.next(),
            Some((flag, _)) if OUTPUT_FLAGS.contains(&flag) => {}
            _ if word == "--json" || word == "--force" || word.starts_with("-o") => {}
            _ => kept.push(word.into()),
        }
    }
    shell_words::join(kept)
}

#[test]
fn a_pages_command_runs_anywhere() {
    let given = "sweep a.toml --slurm d --shards=2 --sbatch -pgpu -oout --json --force --csv c \
                 --letter l --seed 1";
    let words: Vec<OsString> = given.split(' ').map(OsString::from).collect();
    assert_eq!(repeatable_command(&words), "railcast sweep a.toml --seed 1");
}
