//! What nccl-tests writes with `-J`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::identify::op_in;
use super::ranks::Rank;
use super::row::{Printed, time_us};
use super::settings::version_of;
use super::{MAX_RANKS, PartialRun};
use crate::base::units::Bytes;
use crate::model::scenario::MAX_SIZE;
use crate::read::formats::launch::{LaunchLine, is_setting};
use crate::read::formats::text::bus;
use crate::read::found::{Found, TimedRow};

/// Each object at the start of a text. Words may follow them.
pub fn read_all(text: &str, found: &mut Found) -> Vec<PartialRun> {
    let mut tables = Vec::new();
    let mut damage = None;
    for file in serde_json::Deserializer::from_str(text).into_iter() {
        match file {
            Ok(file) => tables.extend(read(&file)),
            Err(error) => {
                damage = Some(error);
                break;
            }
        }
    }
    let begun =
        text.matches("\"nccl_version\"").count().max(text.matches("\"start_time\"").count());
    if begun > tables.len()
        || (tables.is_empty() && damage.is_some() && text.contains("\"version\""))
    {
        let cause = match damage {
            Some(error) if error.is_eof() => "it ends too soon, as when the run is killed".into(),
            Some(error) => error.to_string().replace("at line 1 column", "at character"),
            None => "it lacks `config`, or `results` with whole sizes and numbers for times".into(),
        };
        found
            .warn(format!("its JSON is cut short or broken ({cause}); give the run's text output"));
    }
    tables
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn read(file: &Value) -> Option<PartialRun> {
    let config = file.get("config")?;
    let results = file.get("results")?.as_array()?;
    let devices = list(&config["devices"]);
    // The job's whole environment is there, secrets included, so only the library's settings are taken.
    let variables = list(&file["env"]).iter().filter_map(|text| text.as_str()?.split_once('='));
    let settings = variables.filter(|(name, _)| is_setting(name));
    let arguments: Vec<String> =
        list(&file["args"]).iter().filter_map(Value::as_str).map(String::from).collect();
    let rows: Vec<Printed> = results.iter().filter_map(row).collect();
    // Rows that cannot be read are damage to the file, and no sign that the run failed.
    if rows.is_empty() && !results.is_empty() {
        return None;
    }
    // `errors` holds NCCL's last warning of any kind, so it counts only in a run that did not finish.
    let footer = file.get("average_bus_bandwidth").or(file.get("out_of_bounds"));
    let has_footer = footer.is_some() && !rows.is_empty();
    let error =
        list(&file["errors"]).iter().filter_map(Value::as_str).find(|error| !error.is_empty());
    let failure = match error.filter(|_| !has_footer) {
        _ if file["out_of_bounds"]["count"].as_u64() > Some(0) => {
            Some("it gave wrong values".into())
        }
        error => error.map(String::from),
    };
    let of_experiment = || op_in(results.first()?["experiment_name"].as_str()?);
    Some(PartialRun {
        named: arguments.first().and_then(|program| op_in(program)).or_else(of_experiment),
        ranks: ranks(config),
        product: devices.first().and_then(|first| first["device_info"].as_str()).map(String::from),
        largest: config["maximum_bytes"].as_u64().map(Bytes),
        version: file["nccl_version"].as_u64().map(|code| (version_of(code), 0)),
        env: Some(settings.map(|(name, value)| (name.into(), value.into())).collect()),
        launch: Some(LaunchLine { arguments, ..LaunchLine::default() }),
        uses_graphs: config["graph"].as_u64() > Some(0),
        gpus_per_thread: config["ngpus"].as_u64().map(|count| count as usize),
        has_settings: true,
        is_excerpt: rows.len() < results.len(),
        rows,
        has_footer,
        failure,
        ..PartialRun::default()
    })
}

/// Under `-g` or `-t` a process has several GPUs, and only its first may be listed.
fn ranks(config: &Value) -> BTreeMap<usize, Rank> {
    let devices = list(&config["devices"]);
    let count = |key: &str| config[key].as_u64().unwrap_or(1).clamp(1, 256) as usize;
    let processes: BTreeSet<_> =
        devices.iter().map(|own| (own["hostname"].as_str(), own["pid"].as_u64())).collect();
    let each =
        if processes.len() == devices.len() { count("ngpus") * count("nthreads") } else { 1 };
    let mut ranks = BTreeMap::new();
    for (place, listed) in devices.iter().enumerate().take(MAX_RANKS / each) {
        let host = listed["hostname"].as_str();
        let device = listed["device"].as_u64().filter(|&index| index < 1000);
        let (Some(host), Some(device)) = (host, device) else { continue };
        let first = listed["rank"]
            .as_u64()
            .filter(|_| each == 1)
            .map_or(place * each, |rank| rank as usize);
        for offset in 0..each {
            let rank = Rank {
                host: host.into(),
                device: device as usize + offset,
                bus: listed["device_hex"].as_str().and_then(bus).filter(|_| offset == 0),
                is_bus_whole: listed["device_hex"].as_str().is_some_and(|bus| bus.contains(':')),
                group: listed["group"].as_u64(),
            };
            ranks.insert(first + offset, rank);
        }
    }
    ranks
}

fn row(result: &Value) -> Option<Printed> {
    let size = Bytes(result["size"].as_u64().filter(|&size| size <= MAX_SIZE.0)?);
    let time = |half: &Value| {
        Some(time_us(
            size,
            half["time"].as_f64().or(half["cpu_time"].as_f64())?,
            half["alg_bw"].as_f64().unwrap_or(0.0),
        ))
    };
    let apart = &result["out_of_place"];
    let in_place = &result["in_place"];
    let first = if apart.is_null() { in_place } else { apart };
    Some(Printed {
        row: TimedRow { size, time_us: time(first)?, in_place_us: time(in_place) },
        count: result["count"].as_u64().unwrap_or(0),
        data_type: result["type"].as_str().unwrap_or("float").into(),
        operator: result["redop"].as_str().map(String::from),
        root: result["root"].as_str().and_then(|root| root.trim().parse().ok()),
        algbw: first["alg_bw"].as_f64().unwrap_or(0.0),
        busbw: first["bus_bw"].as_f64(),
        is_wrong: [apart, in_place].iter().any(|half| half["nwrong"].as_f64() > Some(0.0)),
        checks_one_way: !apart["nwrong"].is_null() && in_place["nwrong"].is_null(),
    })
}
