//! The arguments and settings with which nccl-tests runs a case. Its behaviour is that of release 2.19.6.

use std::collections::BTreeMap;

use crate::base::error::{Error, Result, excerpt, name_of};
use crate::base::units::Bytes;
use crate::model::operation::{CALLS, Division, Op, Operator};
use crate::model::scenario::{
    Buffers, Case, LaunchStyle, LibrarySpec, MATRIX_VARIABLE, SKEW_VARIABLE,
};

/// The settings of NCCL and RCCL, and of what lies below them: libfabric, UCX, SHARP and ROCm's runtime.
const FORWARDED: [&str; 6] = ["NCCL_", "RCCL_", "FI_", "UCX_", "SHARP_COLL_", "HSA_"];

pub type Settings = BTreeMap<String, String>;

/// Why nccl-tests cannot run a case, if so.
pub fn obstacle(case: &Case) -> Option<&'static str> {
    let is_split = case.setup.library.env.keys().any(|name| name.starts_with("NCCL_TESTS_SPLIT"));
    Some(match case.division {
        _ if case.op.is_raw() => "it is raw traffic, which `measure rdma` times",
        _ if !case.setup.library.kind.is_like_nccl() => "its library is neither NCCL nor RCCL",
        Division::Parts(_) | Division::Matrix(_) => {
            "its parts are uneven, and only a `skew` can be run"
        }
        _ if case.is_concurrent() => "it runs together with others",
        _ if case.split.is_some() && !is_split => {
            "it has `copies`; set NCCL_TESTS_SPLIT in their place"
        }
        // common.h, ncclstringtotype: a name that it does not know runs as float.
        _ if case.data_type.name == "int16" => "NCCL has no int16",
        // common.cu, TimeTest: its warm-up doubles the first size until that is past the last.
        _ if case.sizes.contains(&Bytes::ZERO) => "nccl-tests never ends at a size of 0",
        _ => return None,
    })
}

/// Those of the shell, which would otherwise reach only some ranks and no record, under the scenario's.
pub fn settings(library: Option<&LibrarySpec>) -> Result<Settings> {
    let inherited = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let mut env: Settings = inherited
        .filter(|(name, _)| FORWARDED.iter().any(|start| name.starts_with(start)))
        .collect();
    let stated = library.iter().flat_map(|library| &library.env);
    env.extend(stated.map(|(name, setting)| (name.clone(), setting.value.clone())));
    let is_plain = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    match env.keys().find(|name| !is_plain(name)) {
        Some(name) => {
            Err(Error::bad_input(format!("`{}` is not the name of a setting", excerpt(name))))
        }
        None => Ok(env),
    }
}

pub fn settings_of(case: &Case) -> Result<Settings> {
    let mut env = settings(Some(&case.setup.library))?;
    if let Some(algorithm) = &case.algorithm {
        // NCCL takes `NVLSTree` in any letter case, but not `nvls-tree`.
        env.insert("NCCL_ALGO".into(), algorithm.value.replace(['-', '_', ' '], ""));
    }
    // alltoallv.cu: unless it is told otherwise, it sends most to the furthest rank and nothing to itself.
    if case.op == Op::AllToAllV {
        let skew = if let Division::Skew(skew) = case.division { skew } else { 0.0 };
        env.insert(SKEW_VARIABLE.into(), skew.to_string());
        env.remove(MATRIX_VARIABLE);
    }
    Ok(env)
}

/// The first size, the last and the factor of each call. Sizes that are no such series take a call each.
pub fn sweeps(sizes: &[Bytes]) -> Vec<[u64; 3]> {
    match sizes {
        [first, second, ..]
            if first.0 > 0
                && second > first
                && sizes
                    .windows(2)
                    .all(|pair| Some(pair[1].0) == pair[0].0.checked_mul(second.0 / first.0)) =>
        {
            vec![[first.0, sizes[sizes.len() - 1].0, second.0 / first.0]]
        }
        _ => sizes.iter().map(|size| [size.0, size.0, 2]).collect(),
    }
}

pub fn arguments(case: &Case, [first, last, factor]: [u64; 3]) -> Vec<String> {
    let LaunchStyle { gpus_per_thread, uses_cuda_graphs, buffers } = case.launch;
    let [warm_ups, timed] = CALLS;
    let mut line = format!(
        "-b {first} -e {last} -f {factor} -g {gpus_per_thread} -w {warm_ups} -n {timed} -c 1 -d {}",
        case.data_type.name
    );
    if case.op.reduces() {
        line += &format!(" -o {}", name_of(case.operator, &Operator::NAMES));
    }
    if uses_cuda_graphs {
        line += " -G 1";
    }
    if buffers != Buffers::Plain {
        line += &format!(" -R {}", buffers as u8);
    }
    line.split(' ').map(String::from).collect()
}

/// What goes before the program. `env` carries the settings, because each launcher and each kind of
/// container splits, quotes and overrides its own in another way.
pub fn with_settings(env: &Settings, gpus: &[usize]) -> Vec<String> {
    let visible = Vec::from_iter(gpus.iter().map(ToString::to_string)).join(",");
    let start = [
        "env".into(),
        "CUDA_DEVICE_ORDER=PCI_BUS_ID".into(),
        format!("CUDA_VISIBLE_DEVICES={visible}"),
    ];
    start.into_iter().chain(env.iter().map(|(name, value)| format!("{name}={value}"))).collect()
}
