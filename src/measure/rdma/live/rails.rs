//! Choosing this peer's ports, and what sysfs says of them.

use std::collections::BTreeMap;

use crate::base::error::{Error, Result, unknown};
use crate::measure::host_name;
use crate::measure::ports::{AdapterPort, NO_DEVICE, names_in};
use crate::measure::rdma::{Class, RdmaOptions};

#[derive(Clone)]
pub struct LiveRail {
    pub port: AdapterPort,
    /// For RoCE. InfiniBand goes by LID.
    pub gid: Option<(u8, [u8; 16])>,
    pub gpu: Option<u8>,
    pub class: Class,
}

impl AdapterPort {
    fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.path(file)).unwrap_or_default().trim().into()
    }

    pub fn name(&self) -> String {
        crate::read::port_name(&self.device, &self.number.to_string())
    }

    fn is_active(&self) -> bool {
        self.read("state").ends_with("ACTIVE")
    }

    fn is_infiniband(&self) -> bool {
        self.read("link_layer") == "InfiniBand"
    }

    /// RoCE v2 with an IPv4 address is what switches route; a link-local address is the last resort.
    fn best_gid(&self, asked: Option<u8>) -> Option<(u8, [u8; 16])> {
        let entries = (asked.unwrap_or(0)..=asked.unwrap_or(u8::MAX)).filter_map(|index| {
            Some((index, self.read(&format!("gids/{index}")).parse::<std::net::Ipv6Addr>().ok()?))
        });
        let best = entries.filter(|(_, gid)| !gid.is_unspecified()).min_by_key(|(index, gid)| {
            (
                self.read(&format!("gid_attrs/types/{index}")) != "RoCE v2",
                gid.to_ipv4_mapped().is_none(),
                gid.is_unicast_link_local(),
            )
        });
        best.map(|(index, gid)| (index, gid.octets()))
    }

    /// Moves this thread to the port's own CPUs, if it may, so that the buffers it then registers are near the port.
    pub fn draw_near(&self) -> Option<()> {
        let list = self.read("../../device/local_cpulist");
        let mut cpus = rustix::thread::CpuSet::new();
        for range in list.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            (first.parse().ok()?
                ..=last.parse::<usize>().ok()?.min(rustix::thread::CpuSet::MAX_CPU - 1))
                .for_each(|cpu| cpus.set(cpu));
        }
        rustix::thread::sched_setaffinity(None, &cpus).ok()
    }

    pub fn counters(&self) -> BTreeMap<String, u64> {
        let of = |folder: &'static str| {
            names_in(&self.path(folder)).into_iter().filter_map(move |name| {
                Some((name.clone(), self.read(&format!("{folder}/{name}")).parse().ok()?))
            })
        };
        of("counters").chain(of("hw_counters")).collect()
    }
}

/// `left_out` is told of each port that is passed over.
pub fn choose(options: &RdmaOptions, left_out: &mut Vec<String>) -> Result<Vec<LiveRail>> {
    let all = AdapterPort::all();
    if all.is_empty() {
        return Err(Error::bad_input(NO_DEVICE));
    }
    let worth = |port: &AdapterPort| {
        (
            port.read("rate").split([' ', '.']).next().and_then(|rate| rate.parse::<u32>().ok()),
            port.is_infiniband(),
        )
    };
    let (best, names): (_, Vec<String>) = (
        all.iter().filter(|port| port.is_active()).map(worth).max(),
        all.iter().map(AdapterPort::name).collect(),
    );
    let named = |name: &String| {
        all.iter()
            .find(|port| port.name() == name.trim_end_matches(":1"))
            .ok_or_else(|| unknown("port", name, names.iter().map(String::as_str)))
    };
    let ports: Vec<&AdapterPort> = match &options.rails[..] {
        [] => all.iter().filter(|port| port.is_active() && Some(worth(port)) == best).collect(),
        listed => listed.iter().map(named).collect::<Result<_>>()?,
    };
    let others = all.iter().filter(|port| {
        options.rails.is_empty() && ports.iter().all(|chosen| chosen.name() != port.name())
    });
    left_out.extend(others.map(|port| {
        format!(
            "{} on {}, which is {} at {}; --rails chooses",
            port.name(),
            host_name(),
            port.read("state"),
            port.read("rate")
        )
    }));
    let fault = |port: &AdapterPort, what: &str| {
        Error::failed(format!("{} on {} {what}", port.name(), host_name()))
    };
    if let Some(port) = ports
        .iter()
        .copied()
        .chain(ports.is_empty().then(|| &all[0]))
        .find(|port| !port.is_active())
    {
        return Err(fault(
            port,
            &format!(
                "is down (state {}); check its cable, and for InfiniBand the subnet manager",
                port.read("state")
            ),
        ));
    } else if !options.gpus.is_empty() && options.gpus.len() != ports.len() {
        return Err(Error::bad_input(format!(
            "--gpus needs one GPU for each of the {} rails",
            ports.len()
        )));
    }
    let usable = ibverbs::devices().map_err(|error| {
        Error::bad_input(format!("libibverbs finds no device: {error}; load the ib_uverbs module"))
    })?;
    let rail = |(place, port): (usize, &AdapterPort)| {
        if !usable.iter().any(|device| {
            device.name().is_some_and(|name| name.to_bytes() == port.device.as_bytes())
        }) {
            return Err(fault(port, "has no driver in libibverbs; install ibverbs-providers"));
        }
        let gid = (!port.is_infiniband()).then(|| {
            port.best_gid(options.class.gid_index)
                .ok_or_else(|| fault(port, "has no GID; give its interface an address"))
        });
        Ok(LiveRail {
            port: port.clone(),
            gid: gid.transpose()?,
            gpu: options.gpus.get(place).copied(),
            class: options.class,
        })
    };
    ports.into_iter().enumerate().map(rail).collect()
}
