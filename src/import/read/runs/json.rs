//! What nccl-tests writes with `-J`.

use serde_json::Value;

use super::Table;
use super::identify::op_in;
use super::row::{Printed, time_us};
use crate::import::found::{Found, Row};
use crate::import::read::text::bus;
use crate::scenario::MAX_SIZE;
use crate::units::Bytes;

/// Each object at the start of a text. Words may follow them.
pub fn read_all(text: &str, found: &mut Found) -> Vec<Table> {
    let files = serde_json::Deserializer::from_str(text).into_iter().map_while(Result::ok);
    let tables: Vec<Table> = files.filter_map(|file| read(&file, found)).collect();
    if text.matches("\"nccl_version\"").count() > tables.len() {
        found.warn("its JSON is cut short or broken; give the run's text output");
    }
    tables
}

fn read(file: &Value, found: &mut Found) -> Option<Table> {
    let list = |value: &'_ Value| value.as_array().cloned().unwrap_or_default();
    let (results, devices) = (
        file.get("results").filter(|_| file.get("config").is_some())?.as_array()?,
        list(&file["config"]["devices"]),
    );
    let log = found.log.get_or_insert_default();
    log.library = file["nccl_version"]
        .as_u64()
        .map(|code| ("nccl", format!("{}.{}.{}", code / 10000, code / 100 % 100, code % 100)));
    // The job's whole environment is there, secrets included, so only the library's settings are taken.
    let settings = list(&file["env"]).into_iter().filter_map(|setting| {
        setting.as_str()?.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()))
    });
    log.env.extend(
        settings.filter(|(name, _)| name.starts_with("NCCL_") || name.starts_with("RCCL_")),
    );
    let rank = |device: &Value| {
        let place = (
            device["hostname"].as_str()?.into(),
            device["device"].as_u64().filter(|&index| index < 1000)? as usize,
            device["device_hex"].as_str().and_then(bus),
        );
        Some((device["rank"].as_u64()? as usize, place))
    };
    let program = file["args"][0].as_str().and_then(op_in);
    let error = list(&file["errors"])
        .iter()
        .filter_map(Value::as_str)
        .find(|error| !error.is_empty())
        .map(String::from);
    let is_wrong = file["out_of_bounds"]["count"].as_u64() > Some(0);
    Some(Table {
        named: program
            .or(results.first().and_then(|first| op_in(first["experiment_name"].as_str()?))),
        ranks: devices.iter().filter_map(rank).collect(),
        product: devices.first().and_then(|first| first["device_info"].as_str()).map(String::from),
        largest: file["config"]["maximum_bytes"].as_u64().map(Bytes),
        rows: results.iter().filter_map(row).collect(),
        has_settings: true,
        has_footer: true,
        failure: error.or(is_wrong.then(|| "it gave wrong values".into())),
        ..Table::default()
    })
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
    let (apart, in_place) = (&result["out_of_place"], &result["in_place"]);
    let first = if apart.is_null() { in_place } else { apart };
    Some(Printed {
        row: Row { size, time_us: time(first)?, in_place_us: time(in_place) },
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
