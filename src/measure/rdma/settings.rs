//! Which ports NCCL would use, and how it would address and mark its packets there.
//! The rules are those of NCCL 2.30, src/transport/net_ib/init.cc and connect.cc.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};

use super::ClassFlags;
use crate::base::error::{Error, Result, excerpt};
use crate::model::adapter_list::AdapterList;

/// The `NCCL_IB_*` settings in force.
#[derive(Clone, Default)]
pub struct IbSettings(BTreeMap<String, String>);

/// How packets are marked and addressed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Class {
    pub tclass: u8,
    pub sl: u8,
    pub pkey_index: u16,
    pub gid_index: Option<u8>,
}

/// An entry of a port's table of addresses.
#[derive(Clone, Copy)]
pub struct Gid {
    pub index: u8,
    pub address: Ipv6Addr,
    pub is_version_2: bool,
}

impl Class {
    pub fn in_words(self) -> Vec<String> {
        let Self { tclass, sl, pkey_index, gid_index } = self;
        let always = [
            format!("--tclass={tclass}"),
            format!("--sl={sl}"),
            format!("--pkey-index={pkey_index}"),
        ];
        always.into_iter().chain(gid_index.map(|index| format!("--gid-index={index}"))).collect()
    }
}

impl IbSettings {
    /// Of lines such as `NAME=VALUE`. The first to give a name wins.
    pub fn of(lines: impl IntoIterator<Item = String>) -> Self {
        let mut settings = BTreeMap::new();
        for line in lines {
            if let Some((name, value)) =
                line.split_once('=').filter(|own| own.0.starts_with("NCCL_IB_"))
            {
                settings.entry(name.into()).or_insert(value.trim().into());
            }
        }
        Self(settings)
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.0.get(&format!("NCCL_IB_{name}")).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// NCCL takes -1 for no value, and reads `0x` and a leading 0 as C does.
    fn number<T: TryFrom<u32>>(&self, name: &str, most: u32) -> Result<Option<T>> {
        let Some(text) = self.text(name).filter(|&text| text != "-1") else { return Ok(None) };
        let number = match text.to_lowercase().strip_prefix("0x") {
            Some(digits) => u32::from_str_radix(digits, 16),
            None => u32::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }),
        };
        let number =
            number.ok().filter(|&number| number <= most).and_then(|number| number.try_into().ok());
        number.map(Some).ok_or_else(|| {
            Error::bad_input(format!(
                "NCCL_IB_{name} is `{}`, but must be from 0 to {most}",
                excerpt(text)
            ))
        })
    }

    /// A flag wins over its setting.
    pub fn class(&self, flags: ClassFlags) -> Result<Class> {
        Ok(Class {
            tclass: flags.tclass.or(self.number("TC", 255)?).unwrap_or(0),
            sl: flags.sl.or(self.number("SL", 15)?).unwrap_or(0),
            pkey_index: flags.pkey_index.or(self.number("PKEY", 65_535)?).unwrap_or(0),
            gid_index: flags.gid_index.or(self.number("GID_INDEX", 255)?),
        })
    }

    pub fn has_data_direct(&self) -> bool {
        self.text("DATA_DIRECT") != Some("0")
    }

    pub fn adapters(&self) -> Option<&str> {
        self.text("HCA")
    }

    pub fn allows(&self, device: &str, port: u8) -> bool {
        self.adapters().map(AdapterList::of).is_none_or(|list| list.allows(device, Some(port)))
    }

    /// Whether it asks for a port by its whole name, and so wants it however slow it is.
    pub fn names(&self, device: &str, port: u8) -> bool {
        self.adapters().map(AdapterList::of).is_some_and(|list| {
            !list.excludes && AdapterList { is_exact: true, ..list }.lists(device, Some(port))
        })
    }

    /// For RoCE. Switches route version 2, and no link-local address.
    pub fn best_gid(&self, table: &[Gid]) -> Option<Gid> {
        let wants_ipv6 = self.text("ADDR_FAMILY") == Some("AF_INET6");
        let wants_version_2 = self.text("ROCE_VERSION_NUM") != Some("1");
        let range = self.text("ADDR_RANGE").and_then(|range| {
            let (start, bits) = range.split_once('/')?;
            Some(match (start.parse().ok()?, bits.parse::<u32>().ok()?) {
                (IpAddr::V4(start), bits) => (start.to_ipv6_mapped(), bits.saturating_add(96)),
                (IpAddr::V6(start), bits) => (start, bits),
            })
        });
        let misfits = |gid: &&Gid| {
            let is_outside = range.is_some_and(|(start, bits)| {
                (start.to_bits() ^ gid.address.to_bits()).leading_zeros() < bits
            });
            let is_ipv6 = gid.address.to_ipv4_mapped().is_none();
            (
                is_outside,
                gid.is_version_2 != wants_version_2,
                is_ipv6 != wants_ipv6,
                gid.address.is_unicast_link_local(),
            )
        };
        table.iter().min_by_key(misfits).copied()
    }
}

/// The LID by which a router reaches an InfiniBand port from another subnet, or 0.
fn floating_lid(gid: Ipv6Addr) -> u16 {
    gid.segments()[2]
}

/// The second, if a router can reach that, and else the first.
pub fn infiniband_gid(table: &[Gid]) -> Option<Gid> {
    let routable = table.iter().find(|gid| gid.index == 1 && floating_lid(gid.address) != 0);
    routable.or(table.first()).copied()
}

/// From one InfiniBand port to another: the LID to send to, and whether packets need a global route header.
/// A virtual function's port demands one even within its own subnet.
pub fn infiniband_route(
    [own, other]: [Ipv6Addr; 2],
    other_lid: u16,
    is_header_demanded: bool,
) -> (u16, bool) {
    let is_routed = own.segments()[3] != other.segments()[3];
    let lid = Some(floating_lid(other)).filter(|&lid| is_routed && lid != 0);
    (lid.unwrap_or(other_lid), is_routed || is_header_demanded)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(line: &str) -> IbSettings {
        IbSettings::of(line.split(' ').map(|setting| format!("NCCL_IB_{setting}")))
    }

    #[test]
    fn adapters_are_chosen_as_nccl_chooses_them() {
        let ports = [("mlx5_1", 1), ("mlx5_1", 2), ("mlx5_10", 1), ("mlx5_2", 1)];
        for (list, allowed, named) in [
            ("", "1111", "0000"),
            ("mlx5", "1111", "0000"),
            ("mlx5_1", "1110", "1100"),
            ("=mlx5_1", "1100", "1100"),
            ("=mlx5_1:2,mlx5_2:1:0:1", "0101", "0101"),
            ("^mlx5_1", "0001", "0000"),
            ("^=mlx5_1,mlx5_2", "0010", "0000"),
        ] {
            let settings = settings(&format!("HCA={list}"));
            let shown = |holds: fn(&IbSettings, &str, u8) -> bool| {
                ports
                    .map(|(device, port)| u8::from(holds(&settings, device, port)).to_string())
                    .concat()
            };
            assert_eq!(
                [shown(IbSettings::allows), shown(IbSettings::names)],
                [allowed, named],
                "{list}"
            );
            assert_eq!(settings.adapters().is_some(), !list.is_empty());
        }
    }

    #[test]
    fn a_flag_wins_and_then_the_first_setting() {
        let flags = ClassFlags { sl: Some(2), ..crate::measure::defaults() };
        let class = settings("TC=0x6a TC=4 SL=5 GID_INDEX=-1 PKEY=010").class(flags).unwrap();
        assert_eq!(class.in_words(), ["--tclass=106", "--sl=2", "--pkey-index=8"]);
        assert!(settings("TC=256").class(flags).unwrap_err().message().contains("NCCL_IB_TC"));
        assert!(settings("TC=1").has_data_direct() && !settings("DATA_DIRECT=0").has_data_direct());
    }

    #[test]
    fn a_gid_is_of_the_version_family_and_range_that_are_asked_for() {
        let addresses = ["fe80::1", "::ffff:192.0.2.1", "::ffff:198.51.100.1", "2001:db8::1"];
        let table = Vec::from_iter((0..8).map(|index| Gid {
            index,
            address: addresses[usize::from(index / 2)].parse().unwrap(),
            is_version_2: index % 2 == 1,
        }));
        let chosen =
            ["TC=0", "ROCE_VERSION_NUM=1", "ADDR_RANGE=198.51.100.0/24", "ADDR_FAMILY=AF_INET6"]
                .map(|line| settings(line).best_gid(&table).unwrap().index);
        assert_eq!(chosen, [3, 2, 5, 7]);
    }

    #[test]
    fn infiniband_takes_a_global_route_where_a_port_demands_it_or_subnets_differ() {
        let [here, beside, far] =
            ["fe80::1", "fe80::2", "fec0:0:c001:7::3"].map(|gid| gid.parse().unwrap());
        assert_eq!(infiniband_route([here, beside], 9, false), (9, false));
        assert_eq!(infiniband_route([here, beside], 9, true), (9, true));
        assert_eq!(infiniband_route([here, far], 9, false), (0xc001, true));
        let table = |second| {
            [(0, here), (1, second)].map(|(index, address)| Gid {
                index,
                address,
                is_version_2: false,
            })
        };
        assert_eq!(
            [beside, far].map(|second| infiniband_gid(&table(second)).unwrap().index),
            [0, 1]
        );
    }
}
