//! A snapshot of one node. It needs no root.

use std::fs;
use std::path::Path;
use std::time::Duration;

use super::folder::{RunSubject, Stored};
use super::ports::{AdapterPort, DEVICES, NO_DEVICE, names_in};
use super::{Session, host_name, process};
use crate::base::error::Result;

const PATIENCE: Duration = Duration::from_secs(60);

/// What some commands show, where one of their programs comes from, and the commands.
const TOOLS: [(&str, &str, &[&str]); 3] = [
    (
        "the GPUs",
        "nvidia-smi comes with NVIDIA's driver, and rocm-smi, npu-smi and cnmon with their makers'",
        &[
            "nvidia-smi topo -m",
            "nvidia-smi -q",
            "nvidia-smi nvlink -s",
            "rocm-smi --showtopo",
            "npu-smi info -t topo",
            "cnmon topo -m",
            "cnmon info",
        ],
    ),
    ("the PCIe tree", "install pciutils", &["lspci -vvv"]),
    ("the ports' MTU", "install ibverbs-utils", &["ibv_devinfo -v"]),
];

/// The files that are read from sysfs.
const OF_A_PORT: [&str; 4] = ["state", "phys_state", "rate", "link_layer"];
const OF_A_DEVICE: [&str; 7] = [
    "numa_node",
    "uevent",
    "local_cpulist",
    "current_link_speed",
    "current_link_width",
    "max_link_speed",
    "max_link_width",
];

pub fn measure(session: &mut Session) -> Result<()> {
    for (subject, remedy, commands) in TOOLS {
        let mut is_seen = false;
        for line in commands {
            is_seen |= run_tool(line, subject, session)?;
        }
        if !is_seen {
            session.done.missing.push(format!("{subject}: {remedy}"));
        }
    }
    let ports = AdapterPort::all();
    if ports.is_empty() {
        session.done.missing.push(format!("the adapters: {NO_DEVICE}"));
    } else {
        let stored = take_reading("sysfs", DEVICES, session, || listing(&ports))?;
        session.done.runs.push(stored.summed_up(format!("{} ports", ports.len())));
    }
    let stored = take_reading("software", "libraries and modules", session, software)?;
    session.done.runs.push(stored.summed_up(stored.text()?.lines().collect::<Vec<_>>().join("; ")));
    Ok(())
}

/// One script for what the tools and sysfs show, for a host that has no railcast.
pub fn script() -> String {
    let lines = TOOLS.iter().flat_map(|tools| tools.2);
    let tools = String::from_iter(lines.map(|line| format!("{line} 2>/dev/null; ")));
    let of_ports = OF_A_PORT.map(|file| format!("{DEVICES}/*/ports/*/{file}"));
    let of_devices = OF_A_DEVICE.map(|file| format!("{DEVICES}/*/device/{file}"));
    format!(
        "PATH=$PATH:/usr/sbin:/sbin:/opt/rocm/bin; {tools}grep -sH '' {} {}; true",
        of_ports.join(" "),
        of_devices.join(" ")
    )
}

fn file_name(what: &str) -> String {
    let stem = what.replace(" -", " ").replace([' ', '/'], "-").replace("--", "-");
    format!("host/{}/{stem}.txt", host_name())
}

/// Returns whether the tool is there and worked.
fn run_tool(line: &str, subject: &str, session: &mut Session) -> Result<bool> {
    let command: Vec<String> = line.split(' ').map(String::from).collect();
    if process::find(&command[0]).is_none() {
        return Ok(false);
    }
    let stored = session.folder.take(
        &file_name(line),
        RunSubject::Host,
        &command,
        // What made it fail, such as a missing driver, may have been fixed since.
        |earlier| Ok(earlier.is_ok()),
        |file| process::run(&command, file, PATIENCE),
    )?;
    let done = &mut session.done;
    if !stored.is_ok() {
        done.missing.push(format!("`{line}` failed; see {}", stored.file.display()));
        return Ok(false);
    } else if stored.text()?.contains("<access denied>") {
        done.missing.push(
            "ACS and the widths of PCIe links: add the output of `sudo lspci -vvv` to the folder"
                .into(),
        );
    }
    done.runs.push(stored.summed_up(subject.into()));
    Ok(true)
}

fn take_reading(
    name: &str,
    what: &str,
    session: &Session,
    read: impl FnOnce() -> String,
) -> Result<Stored> {
    let command = ["read", what].map(String::from);
    session.folder.take_text(&file_name(name), RunSubject::Host, &command, || Ok(read()))
}

/// As `grep -r ''` would print it.
fn listing(ports: &[AdapterPort]) -> String {
    let files = ports.iter().flat_map(|port| {
        let of_device =
            OF_A_DEVICE.map(|file| Path::new(DEVICES).join(&port.device).join("device").join(file));
        OF_A_PORT.map(|file| port.path(file)).into_iter().chain(of_device)
    });
    let lines = |file: std::path::PathBuf| {
        fs::read_to_string(&file)
            .unwrap_or_default()
            .lines()
            .map(|line| format!("{}:{line}\n", file.display()))
            .collect::<String>()
    };
    files.map(lines).collect()
}

/// What the loader would find, and what the kernel has loaded.
fn software() -> String {
    let cache = process::output(&["ldconfig", "-p"], PATIENCE).unwrap_or_default();
    let folders = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&folders)
        .flat_map(|folder| names_in(&folder).into_iter().map(move |name| folder.join(name)));
    let libraries: Vec<_> = on_path
        .chain(cache.lines().filter_map(|line| Some(line.split_once(" => ")?.1.into())))
        .collect();
    let library = |start: &str| {
        libraries
            .iter()
            .find(|path| {
                path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(start))
            })
            .and_then(|path| path.canonicalize().ok())
    };
    let shown = |start: &str| library(start).map(|path| path.display().to_string());
    let version = |path: String| {
        path.rsplit_once(".so.")
            .filter(|(_, version)| version.contains('.'))
            .map_or(path.clone(), |(_, version)| format!("NCCL version {version}"))
    };
    let read = |path: &str| fs::read_to_string(path).ok().map(|text| text.trim().to_owned());
    let peer_memory = ["nvidia_peermem", "nv_peer_mem"]
        .into_iter()
        .find(|module| Path::new("/sys/module").join(module).exists())
        .map(String::from);
    let dmabuf = read("/proc/driver/nvidia/version")
        .filter(|text| text.contains("Open Kernel Module"))
        .map(|_| "the open driver, which has dmabuf".into());
    let facts = [
        ("kernel", read("/proc/sys/kernel/osrelease")),
        ("NUMA nodes", read("/sys/devices/system/node/online")),
        ("GPU driver", read("/sys/module/nvidia/version").or(read("/sys/module/amdgpu/version"))),
        ("library", shown("libnccl.so").map(version).or(shown("librccl.so"))),
        ("network plugin", shown("libnccl-net")),
        ("SHARP", shown("libsharp_coll")),
        ("GDR", peer_memory.or(dmabuf)),
    ];
    facts
        .into_iter()
        .map(|(what, fact)| format!("{what}: {}\n", fact.as_deref().unwrap_or("not seen")))
        .collect()
}
