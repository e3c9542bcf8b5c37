//! Readings of port counters: sysfs, `perfquery` and `ethtool -S`.

use std::collections::BTreeMap;

use super::Reader;
use super::adapters::port_name;
use super::text::{pair, pattern};
use crate::read::found::Found;
use crate::read::lists::joined;

/// These count words of four bytes.
const IN_WORDS: [&str; 4] = ["port_xmit_data", "port_rcv_data", "PortXmitData", "PortRcvData"];

#[derive(Default)]
pub struct CounterReader {
    readings: Vec<(String, BTreeMap<String, u128>)>,
    perfquery_port: Option<String>,
    netdev: Option<String>,
}

/// Whether an ethtool counter bears on RDMA. Those of each queue do not.
fn matters(key: &str) -> bool {
    (key.starts_with("rx_") || key.starts_with("tx_"))
        && pattern!(
            r"^.x_(prio\d_\w+|\w*(pause|discard|rdma|ecn|crc|symbol_err|out_of_buffer)\w*)$"
        )
        .is_match(key)
}

impl CounterReader {
    /// A counter that comes again starts a new reading of its port.
    fn record(&mut self, port: String, key: &str, value: &str) {
        let Ok(value) = value.trim().parse::<u64>() else { return };
        let (key, value) = if IN_WORDS.contains(&key) {
            (format!("{key} bytes"), 4 * u128::from(value))
        } else {
            (key.into(), value.into())
        };
        let has_room = self.readings.len() < Found::MAX;
        match self
            .readings
            .iter_mut()
            .rev()
            .find(|reading| reading.0 == port)
            .filter(|reading| !reading.1.contains_key(&key))
        {
            Some((_, counters)) if counters.len() < 256 => drop(counters.insert(key, value)),
            None if has_room => self.readings.push((port, BTreeMap::from([(key, value)]))),
            _ => {}
        }
    }
}

impl Reader for CounterReader {
    fn line(&mut self, line: &str, _: &mut Found) {
        let line = line.trim();
        if line.starts_with("# Port") {
            self.perfquery_port = pattern!(r"Lid (\d+) port (\d+)")
                .captures(line)
                .map(|parts| format!("LID {} port {}", &parts[1], &parts[2]));
        } else if let Some((_, netdev)) = line.split_once("ethtool -S ") {
            self.netdev = netdev.split_whitespace().next().map(String::from);
        } else if let Some((key, value)) = pair(line) {
            if key.contains("counters/")
                && let Some(parts) =
                    pattern!(r"([^/\s]+)/ports/(\d+)/(?:hw_)?counters/(\w+)$").captures(key)
            {
                self.record(port_name(&parts[1], &parts[2]), &parts[3], value);
            } else if let Some(port) = self
                .perfquery_port
                .as_ref()
                .filter(|_| value.starts_with('.') && !key.contains("Select"))
            {
                self.record(port.clone(), key, value.trim_start_matches('.'));
            } else if matters(key) {
                self.record(self.netdev.clone().unwrap_or("a netdev".into()), key, value);
            }
        }
    }

    fn finish(&mut self, found: &mut Found) {
        for (port, counters) in &self.readings {
            let shown = [
                "port_xmit_data bytes",
                "PortXmitData bytes",
                "port_xmit_wait",
                "PortXmitWait",
                "rx_global_pause",
                "rx_prio0_bytes",
            ];
            let figures =
                shown.iter().filter_map(|key| Some(format!("{key} {};", counters.get(*key)?)));
            let lacks_pfc = counters.keys().any(|key| matters(key))
                && !counters.keys().any(|key| key.contains("prio") && key.contains("pause"));
            let words = figures.chain([format!(
                "{} in all{}",
                counters.len(),
                if lacks_pfc { ", with none for PFC" } else { "" }
            )]);
            found.say(format!("counters of {port}: {}", joined(words)));
        }
        found.counters = std::mem::take(&mut self.readings);
    }
}
