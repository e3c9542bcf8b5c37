//! The shape of the source: which module may use which.

use std::path::{Path, PathBuf};

/// A module uses only those in rows above its own.
const LAYERS: [&str; 25] = [
    "base::error base::names base::pairs base::random",
    "base::progress base::units",
    "model::adapter_list model::algorithm model::catalog model::operation",
    "model::profile model::trace",
    "model::scenario",
    "model::cause model::cluster",
    "model::ceiling model::routing",
    "sim::schedule sim::site sim::workload",
    "sim::bind",
    "sim::engine sim::library",
    "sim::run",
    "sim::reduce",
    "sim::predict",
    "sim::step",
    "read",
    "ask::baseline ask::compare ask::describe ask::step",
    "ask::accuracy ask::check ask::sweep",
    "ask::fit",
    "ask::calibrate",
    "ask::diagnose ask::history",
    "ask::acceptance ask::decide",
    "write",
    "measure",
    "api",
    "cli",
];
/// These folders only hold modules.
const FOLDERS: [&str; 4] = ["base", "model", "sim", "ask"];

fn files(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// Each file of the library that is not a test, with its module.
pub fn sources() -> impl Iterator<Item = (String, PathBuf, String)> {
    files(Path::new("src")).into_iter().filter_map(|path| {
        let parts: Vec<&str> = path
            .iter()
            .skip(1)
            .map(|part| part.to_str().unwrap().trim_end_matches(".rs"))
            .collect();
        let module = parts[..1 + usize::from(FOLDERS.contains(&parts[0]))].join("::");
        let is_library = !["lib", "main", "testing"].contains(&module.as_str())
            && !module.ends_with("::mod")
            && !parts.last()?.ends_with("tests");
        is_library.then(|| (module, path.clone(), std::fs::read_to_string(&path).unwrap()))
    })
}

#[test]
fn modules_use_only_the_layers_above() {
    let layer = |module: &str| {
        LAYERS
            .iter()
            .position(|row| row.split(' ').any(|name| name == module))
            .unwrap_or_else(|| panic!("`{module}` is in no layer"))
    };
    let paths = regex::Regex::new(r"crate::(\w*)(?:::(\w*))?").unwrap();
    for (module, path, text) in sources() {
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        for parts in code.flat_map(|line| paths.captures_iter(line)) {
            let used = match &parts[1] {
                "testing" => continue,
                folder if FOLDERS.contains(&folder) => format!("{folder}::{}", &parts[2]),
                top if LAYERS.contains(&top) => top.into(),
                // These two use the crate's public names.
                _ if ["api", "cli"].contains(&module.as_str()) => continue,
                public => panic!("{path:?} uses {public} by its public name"),
            };
            assert!(used == module || layer(&used) < layer(&module), "{path:?} uses {used}");
        }
    }
}

#[test]
fn no_engine_knows_of_a_shortcut() {
    let names = regex::Regex::new(
        r"(?i)shortcut|symmetr|prun(e|ing)|sampled|unseen|omitted|redirect|\bfolded|::reduce\b",
    )
    .unwrap();
    let engines: Vec<_> =
        sources().filter(|own| ["sim::engine", "sim::run"].contains(&&*own.0)).collect();
    assert!(engines.len() > 10);
    for (_, path, text) in engines {
        assert_eq!(names.find(&text).map(|name| name.as_str()), None, "{path:?}");
    }
}

#[test]
fn only_the_api_and_measure_touch_the_outside() {
    for (_, path, text) in
        sources().filter(|(module, ..)| !["api", "measure", "cli"].contains(&module.as_str()))
    {
        for outside in
            ["std::fs", "std::io", "std::env", "std::net", "std::process", "std::time", "println!"]
        {
            assert!(!text.contains(outside), "{path:?} uses {outside}");
        }
    }
}
