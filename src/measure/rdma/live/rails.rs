//! Choosing this peer's ports, and what sysfs says of them.

use std::collections::BTreeMap;

use crate::base::error::{Error, Result, excerpt, unknown};
use crate::measure::host_name;
use crate::measure::ports::{AdapterPort, NO_DEVICE, names_in};
use crate::measure::rdma::RdmaOptions;
use crate::measure::rdma::settings::{Class, Gid, infiniband_gid};

const NO_RC_ON_EFA: &str = "EFA has no reliable connections (RC), which these tests use. Run `railcast measure nccl`; for one rail, run perftest's `ib_send_bw -c SRD`, whose output `import` reads";

#[derive(Clone)]
pub struct LiveRail {
    pub port: AdapterPort,
    pub is_infiniband: bool,
    pub gid: Gid,
    pub has_data_direct: bool,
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

    /// Its name may be anything, so its driver tells.
    fn is_efa(&self) -> bool {
        self.path("../../device/driver").read_link().is_ok_and(|driver| driver.ends_with("efa"))
    }

    fn gids(&self) -> Vec<Gid> {
        let entry = |index: u8| {
            let address = self.read(&format!("gids/{index}")).parse::<std::net::Ipv6Addr>().ok()?;
            // An unused entry has at most its subnet's prefix.
            let is_version_2 = || self.read(&format!("gid_attrs/types/{index}")) == "RoCE v2";
            (address.to_bits() as u64 != 0).then(|| Gid {
                index,
                address,
                is_version_2: is_version_2(),
            })
        };
        (0..=u8::MAX).filter_map(entry).collect()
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
    let settings = options.ib_settings();
    let class = settings.class(options.class)?;
    let (efa, mut all): (Vec<_>, Vec<_>) =
        AdapterPort::all().into_iter().partition(AdapterPort::is_efa);
    if all.is_empty() {
        return Err(Error::bad_input(if efa.is_empty() { NO_DEVICE } else { NO_RC_ON_EFA }));
    } else if let Some(list) = settings.adapters().filter(|_| options.rails.is_empty()) {
        let names = Vec::from_iter(all.iter().map(AdapterPort::name)).join(", ");
        all.retain(|port| settings.allows(&port.device, port.number));
        if all.is_empty() {
            return Err(Error::bad_input(format!(
                "NCCL_IB_HCA is `{}`, which allows none of {names} on {}",
                excerpt(list),
                host_name()
            )));
        }
    }
    let rank_of_port = |port: &AdapterPort| {
        (
            port.read("rate").split([' ', '.']).next().and_then(|rate| rate.parse::<u32>().ok()),
            port.is_infiniband(),
        )
    };
    let (best, names): (_, Vec<String>) = (
        all.iter().filter(|port| port.is_active()).map(rank_of_port).max(),
        all.iter().map(AdapterPort::name).collect(),
    );
    let named = |name: &String| {
        let (device, number) = name.split_once(':').unwrap_or((name, "1"));
        all.iter()
            .find(|port| port.name() == crate::read::port_name(device, number))
            .ok_or_else(|| unknown("port", name, names.iter().map(String::as_str)))
    };
    let is_wanted = |port: &AdapterPort| {
        Some(rank_of_port(port)) == best || settings.names(&port.device, port.number)
    };
    let ports: Vec<&AdapterPort> = match &options.rails[..] {
        [] => all.iter().filter(|port| port.is_active() && is_wanted(port)).collect(),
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
        let table = port.gids();
        let gid = match class.gid_index {
            // NCCL too takes no index on InfiniBand.
            _ if port.is_infiniband() => infiniband_gid(&table),
            Some(index) => table.iter().find(|gid| gid.index == index).copied(),
            None => settings.best_gid(&table),
        };
        let no_gid = || match class.gid_index.filter(|_| !table.is_empty()) {
            Some(index) => fault(
                port,
                &format!(
                    "has no GID {index}; `show_gids` lists those that NCCL_IB_GID_INDEX may name"
                ),
            ),
            None => fault(port, "has no GID; give its interface an address"),
        };
        Ok(LiveRail {
            port: port.clone(),
            is_infiniband: port.is_infiniband(),
            gid: gid.ok_or_else(no_gid)?,
            has_data_direct: settings.has_data_direct(),
            gpu: options.gpus.get(place).copied(),
            class,
        })
    };
    ports.into_iter().enumerate().map(rail).collect()
}
