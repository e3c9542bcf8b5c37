//! RDMA ports, as sysfs shows them.

use std::fs;
use std::path::{Path, PathBuf};

pub const DEVICES: &str = "/sys/class/infiniband";
pub const NO_DEVICE: &str =
    "this machine has no RDMA device; load its driver, or in a container pass /dev/infiniband in";

#[derive(Clone, Debug)]
pub struct AdapterPort {
    pub device: String,
    pub number: u8,
}

/// The names in a folder, in order; none if it cannot be read.
pub fn names_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<String> = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into())
        .collect();
    names.sort_by_cached_key(|name| crate::read::natural(name));
    names
}

impl AdapterPort {
    pub fn all() -> Vec<Self> {
        let ports = |device: String| {
            let numbers = names_in(&Path::new(DEVICES).join(&device).join("ports"));
            numbers.into_iter().filter_map(move |number| {
                Some(Self { device: device.clone(), number: number.parse().ok()? })
            })
        };
        names_in(Path::new(DEVICES)).into_iter().flat_map(ports).collect()
    }

    pub fn path(&self, file: &str) -> PathBuf {
        format!("{DEVICES}/{}/ports/{}/{file}", self.device, self.number).into()
    }
}
