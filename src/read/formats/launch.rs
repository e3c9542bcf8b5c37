//! The shell lines that come with a log: the command that started a run, and the settings before it.

use std::collections::{BTreeMap, BTreeSet};

use super::text::pattern;
use crate::base::error::excerpt;
use crate::model::operation::Op;
use crate::read::found::{Env, Found};

const LAUNCHERS: [&str; 12] = [
    "mpirun",
    "mpiexec",
    "mpiexec.hydra",
    "srun",
    "aprun",
    "jsrun",
    "flux",
    "docker",
    "podman",
    "apptainer",
    "singularity",
    "env",
];
const VISIBLE_DEVICES: [&str; 2] = ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"];
/// The nodes of a run in pods, as `measure` writes them into its command.
pub const HOSTS_VARIABLE: &str = "RAILCAST_HOSTS";
/// A longer command is something else, such as a file of JSON.
const MAX_COMMAND: usize = 1 << 15;

/// A command that starts a benchmark.
#[derive(Clone, Debug, Default)]
pub struct LaunchLine {
    pub line: usize,
    pub op: Option<Op>,
    /// Its own settings. Those that were exported before it are the [`LaunchReader`]'s.
    pub env: Env,
    /// hccl_test prints no ranks, so only its command gives them.
    pub hccl_ranks: Option<usize>,
    pub hosts: Option<usize>,
    /// What follows the program's name.
    pub arguments: Vec<String>,
    /// It follows a `#`, which is root's prompt or the start of a comment.
    pub may_be_comment: bool,
}

#[derive(Default)]
pub struct LaunchReader {
    /// A command whose lines end in backslashes, and its first line.
    continued: Option<(String, usize)>,
    /// Any variable, for the values that name one.
    variables: BTreeMap<String, String>,
    /// Each line that sets a setting, or with no value unsets it.
    exports: Vec<(usize, String, Option<String>)>,
    /// The settings of the last command.
    last_command: Env,
    /// Every `NAME=VALUE` that was seen, used or not.
    seen: BTreeSet<(String, String)>,
}

/// Whether a variable can change what a run measures.
pub fn is_setting(name: &str) -> bool {
    let only_reports =
        ["DEBUG", "DUMP_FILE", "COMM_ID", "VERSION", "_HOME", "_ROOT", "_DIR", "_PATH"];
    (name.starts_with("NCCL_") || name.starts_with("RCCL_"))
        && !only_reports.iter().any(|part| name.contains(part))
}

fn is_kept(name: &str) -> bool {
    is_setting(name) || VISIBLE_DEVICES.contains(&name) || name == HOSTS_VARIABLE
}

/// Takes the list of visible GPUs out of some variables.
pub fn take_visible_gpus(env: &mut Env) -> Option<Vec<usize>> {
    let lists = VISIBLE_DEVICES.map(|name| env.remove(name));
    let list = lists.into_iter().flatten().next()?;
    list.split(',').map(|gpu| gpu.trim().parse().ok()).collect()
}

fn assignment(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(name, _)| pattern!(r"^[A-Za-z_]\w*$").is_match(name))
}

/// The operation of a benchmark's file, and whether it is HCCL's.
pub fn program(word: &str) -> Option<(Op, bool)> {
    let parts = pattern!(r"(?:^|/)(\w+?)_(perf|test)(?:_\w+)?$").captures(word)?;
    Some((Op::parse(&parts[1]).ok()?, &parts[2] == "test"))
}

fn is_launcher(word: &str) -> bool {
    LAUNCHERS.contains(&word.rsplit('/').next().unwrap_or(word))
}

/// The words of a line. A quoted command, as `bash -c` takes it, is split too.
fn words_of(text: &str) -> Vec<String> {
    let split = |text: &str| {
        shell_words::split(text)
            .unwrap_or_else(|_| text.split_whitespace().map(String::from).collect())
    };
    let mut words = Vec::new();
    for word in split(&text.replace('`', " ")) {
        if word.contains(' ') && word.split(' ').any(|part| program(part).is_some()) {
            words.extend(split(&word));
        } else {
            words.push(word);
        }
    }
    words
}

impl LaunchReader {
    /// Returns the benchmark's command that ends on this line, if one does.
    pub fn line(&mut self, line: &str, number: usize) -> Option<LaunchLine> {
        let line = line.trim();
        let (mut text, first_line) = self.continued.take().unwrap_or((String::new(), number));
        if let Some(start) = line.strip_suffix('\\').filter(|_| text.len() < MAX_COMMAND) {
            text.extend([start, " "]);
            self.continued = Some((text, first_line));
            return None;
        }
        let may_matter = line.contains('=') || line.contains('_');
        if (text.is_empty() && !may_matter)
            || line.len() > MAX_COMMAND
            || line.starts_with(['{', '"'])
            || line.contains("# Collective test ")
        {
            return None;
        }
        text.push_str(line);
        if text.contains("CCL_") {
            let setting = pattern!(r#"\b([NR]CCL_[A-Z0-9_]+)=["']?([\w^=,:/.${}-]*[\w}])"#);
            for parts in setting.captures_iter(&text) {
                if is_setting(&parts[1]) && self.seen.len() < Found::MAX {
                    self.seen.insert((parts[1].into(), parts[2].into()));
                }
            }
        }
        let prompt = pattern!(
            r"^(?:\(\S+\) )?(?:(?:\[[^\]]*\]|\S+@\S+?|\w*sh-[0-9.]+) ?[$#%>] ?|[$%] |\++ )"
        );
        let command = &text[prompt.find(&text).map_or(0, |prompt| prompt.end())..];
        let may_be_comment = command.starts_with('#');
        let words = words_of(command.trim_start_matches('#'));
        let mut launch = None;
        for statement in words.split_inclusive(|word| word.ends_with(';') || word == "&&") {
            let statement: Vec<&str> =
                statement.iter().map(|word| word.trim_end_matches(';')).collect();
            let statement: Vec<&str> =
                statement.into_iter().filter(|word| !["", "&&", "do"].contains(word)).collect();
            if let Some(own) = self.launch(&statement) {
                launch = Some(LaunchLine { line: first_line, may_be_comment, ..own });
            } else if !may_be_comment {
                self.export(&statement, first_line);
            }
        }
        if let Some(launch) = launch.as_ref().filter(|_| !may_be_comment) {
            self.last_command.clone_from(&launch.env);
        }
        launch
    }

    /// A value with its variables filled in, if they are all known.
    fn resolved(&self, value: &str) -> Option<String> {
        let Some(parts) = pattern!(r"^\$\{?(\w+)(?::?[-=]([^}$]*))?\}?$").captures(value) else {
            return (!value.contains('$')).then(|| value.into());
        };
        self.variables
            .get(&parts[1])
            .cloned()
            .or(parts.get(2).map(|default| default.as_str().into()))
    }

    fn export(&mut self, words: &[&str], line: usize) {
        let changes: Vec<(&str, Option<&str>)> = match words {
            ["unset", names @ ..] => names.iter().map(|&name| (name, None)).collect(),
            ["setenv", name, value] => vec![(name, Some(value))],
            ["export" | "ENV", rest @ ..] | ["declare", "-x", rest @ ..] => rest
                .iter()
                .filter_map(|word| assignment(word))
                .map(|(name, value)| (name, Some(value)))
                .collect(),
            // A line of nothing but assignments, as in a script, `nccl.conf` or what `env` prints.
            _ => {
                let all = words
                    .iter()
                    .map(|word| assignment(word).map(|(name, value)| (name, Some(value))));
                all.collect::<Option<_>>().unwrap_or_default()
            }
        };
        for (name, value) in changes {
            let value = value.and_then(|value| self.resolved(value));
            if is_kept(name) && self.exports.len() < Found::MAX {
                self.exports.push((line, name.into(), value.clone()));
            }
            match value {
                Some(value) if self.variables.len() < Found::MAX => {
                    self.variables.insert(name.into(), value)
                }
                _ => self.variables.remove(name),
            };
        }
    }

    fn launch(&self, words: &[&str]) -> Option<LaunchLine> {
        let found = words.iter().enumerate().find_map(|(place, word)| {
            assignment(word).is_none().then_some(())?;
            Some((place, program(word)?))
        });
        let leading = words.iter().take_while(|word| assignment(word).is_some()).count();
        let launcher = words.iter().position(|word| is_launcher(word));
        if found.is_none() && (launcher != Some(leading) || words[leading] == "env") {
            return None;
        }
        let end = found.map_or(words.len(), |(place, _)| place);
        let mut launch = LaunchLine { op: found.map(|(_, (op, _))| op), ..LaunchLine::default() };
        launch.arguments = words.iter().skip(end + 1).map(|&word| word.into()).collect();
        let after = |flags: &[&str], words: &[&str]| {
            let pair = words
                .windows(2)
                .find(|pair| flags.contains(&pair[0]))
                .map(|pair| pair[1].to_owned());
            let joined = words.iter().filter_map(|word| word.split_once('='));
            pair.or(joined.filter(|own| flags.contains(&own.0)).map(|own| own.1.to_owned()).next())
        };
        if found.is_some_and(|(_, (_, is_hccl))| is_hccl) {
            let ranks = after(&["-n", "-np"], words).or(after(&["-p"], words));
            launch.hccl_ranks = ranks.and_then(|count| count.parse().ok());
        }
        let listed = after(&["-H", "-host", "--host", "-hosts", "--hosts"], &words[..end]);
        let listed = listed.map(|list| {
            list.split(',').map(|host| host.split(':').next()).collect::<BTreeSet<_>>().len()
        });
        // mpirun's -N is its ranks on each node.
        let is_slurm = launcher.is_some_and(|place| words[place].ends_with("srun"));
        let counted = after(&["-N", "--nodes"], &words[..end]).filter(|_| is_slurm);
        launch.hosts = listed.or(counted.and_then(|count| count.parse().ok()));

        // Only where a shell or a launcher would take it is an assignment a setting, and not prose.
        for (place, word) in words[..end].iter().enumerate() {
            if place >= leading && launcher.is_none_or(|launcher| place < launcher) {
                continue;
            }
            for (name, value) in assignments_at(word, &words[..place], words.get(place + 1)) {
                if let Some(value) = self.resolved(&value).filter(|_| is_kept(&name)) {
                    launch.env.insert(name, value);
                }
            }
        }
        Some(launch)
    }

    /// The settings that had been exported by a line, and the last line that set one.
    pub fn exported_before(&self, line: usize) -> (Env, usize) {
        let mut env = Env::new();
        let mut last_line = 0;
        for (at, name, value) in self.exports.iter().filter(|own| own.0 < line) {
            match value {
                Some(value) => env.insert(name.clone(), value.clone()),
                None => env.remove(name),
            };
            last_line = *at;
        }
        (env, last_line)
    }

    /// The settings that the file leaves in force, for a command like its last.
    pub fn final_env(&self) -> Env {
        let mut env = self.exported_before(usize::MAX).0;
        env.extend(self.last_command.clone());
        take_visible_gpus(&mut env);
        env.remove(HOSTS_VARIABLE);
        env
    }

    /// Names each setting that was seen and that no run of the file took.
    pub fn finish(self, found: &mut Found) {
        if found.runs.is_empty() {
            found.script_env = self.final_env();
        }
        let mut unused = Vec::new();
        for (name, value) in &self.seen {
            let is_used = |env: &Env| {
                env.get(name).is_some_and(|own| {
                    value.contains('$') || own.starts_with(value) || value.starts_with(own)
                })
            };
            let in_log = found.log.as_ref().is_some_and(|log| is_used(&log.jobs.env));
            if !in_log && !found.runs.iter().any(|run| is_used(&run.facts.env)) {
                unused.push(excerpt(&format!("{name}={value}")));
            }
        }
        if !unused.is_empty() {
            unused.truncate(20);
            found.warn(format!(
                "no run is shown to have had {}, so it is judged without; if one had, add --set library.env.NAME=VALUE",
                unused.join(", ")
            ));
        }
    }
}

/// The variables that one word of a launcher's arguments sets.
fn assignments_at(word: &str, before: &[&str], next: Option<&&str>) -> Vec<(String, String)> {
    let flag = before.last().copied().unwrap_or("");
    // MPICH takes a name and a value as two words.
    if ["-genv", "-env"].contains(&flag) && !word.contains('=') {
        return Vec::from_iter(next.map(|value| (word.into(), (*value).into())));
    }
    let list = word.strip_prefix("--export=").or((flag == "--export").then_some(word));
    let Some(list) = list else {
        let word = ["--env=", "-x"].iter().find_map(|flag| word.strip_prefix(flag)).unwrap_or(word);
        return Vec::from_iter(assignment(word).map(|(name, value)| (name.into(), value.into())));
    };
    let mut pairs: Vec<(String, String)> = Vec::new();
    for piece in list.split(',') {
        match (assignment(piece), pairs.last_mut()) {
            (Some((name, value)), _) => pairs.push((name.into(), value.into())),
            // A variable's name has no small letters, so this goes on with a list of devices.
            (None, Some((_, value))) if piece != piece.to_uppercase() => value.extend([",", piece]),
            _ => {}
        }
    }
    pairs
}
