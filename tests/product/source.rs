//! The shape of the source: which module may use which.

use std::path::{Path, PathBuf};

/// A module uses only those in rows above its own.
const LAYERS: [&str; 19] = [
    "error random",
    "units",
    "catalog operation",
    "profile",
    "scenario",
    "cluster",
    "ceiling routing schedule",
    "bind",
    "library engine",
    "predict",
    "baseline compare describe import",
    "check accuracy measure sweep",
    "fit",
    "calibrate",
    "diagnose history",
    "acceptance decide",
    "report",
    "api",
    "cli",
];

fn files(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// Each file of the library that is not a test, with its module.
pub fn sources() -> impl Iterator<Item = (String, PathBuf, String)> {
    files(Path::new("src")).into_iter().filter_map(|path| {
        let module = Path::new(path.iter().nth(1)?).file_stem()?.to_str()?.to_owned();
        let is_library =
            !["lib", "main", "testing"].contains(&module.as_str()) && !path.ends_with("tests.rs");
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
    for (module, path, text) in sources() {
        for rest in text.split("crate::").skip(1) {
            let used = rest.split(|c: char| !c.is_alphanumeric()).next().unwrap();
            // These two use the crate's public names.
            let is_public = ["api", "cli"].contains(&module.as_str())
                && LAYERS.iter().all(|row| row.split(' ').all(|name| name != used));
            assert!(
                is_public || used == module || layer(used) < layer(&module),
                "{path:?} uses {used}"
            );
        }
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
