//! `ibnetdiscover`, in both its forms, and `iblinkinfo`, in both of its.

use std::collections::BTreeMap;

use super::Reader;
use super::text::{guid, number, pattern};
use crate::read::cables::{CableEnd, Cabling, Speed};
use crate::read::found::{FactTopic, Found};

const MAX_ENDS: usize = 1 << 21;

/// A switch or an adapter, and one of its ports.
type Socket = (u64, u16);

/// Each end of a cable is listed by itself. Peers are known by GUID or, in `iblinkinfo`, by LID.
#[derive(Default)]
pub struct CablingReader {
    /// The switch or adapter whose block this is.
    current: Option<CableEnd>,
    ends: BTreeMap<Socket, (CableEnd, Socket, Speed)>,
    unused_ports: usize,
}

/// `iblinkinfo` gives the rate of a lane.
fn speed_of_lane(text: &str) -> Option<Speed> {
    let (lanes, rest) = text.trim().split_once('X')?;
    let lane: f64 = number(rest)?;
    let names = [
        (3.0, "SDR"),
        (6.0, "DDR"),
        (11.0, "QDR"),
        (15.0, "FDR"),
        (30.0, "EDR"),
        (60.0, "HDR"),
        (120.0, "NDR"),
        (240.0, "XDR"),
    ];
    Speed::new(
        lanes,
        if rest.contains("FDR10") {
            "FDR10"
        } else {
            names.iter().find(|(most, _)| lane < *most)?.1
        },
    )
}

impl CablingReader {
    fn add(
        &mut self,
        own: CableEnd,
        port: &str,
        peer: (Option<u64>, &str),
        speed: Option<Speed>,
    ) -> Option<()> {
        let cable = (own.clone(), (peer.0?, peer.1.parse().ok()?), speed?);
        (self.ends.len() < MAX_ENDS).then_some(())?;
        self.ends.insert((own.id, port.parse().ok()?), cable).map(drop)
    }

    fn discovered(&mut self, line: &str) -> Option<()> {
        if line.starts_with('[') {
            let parts = pattern!(r#"^\[(\d+)\](?:\[[^\]]*\])?(?:\(([0-9a-f]+)\))?\s*"[SH]-([0-9a-f]+)"\[(\d+)\].*\s(\d+)x([A-Z]+(?:10)?)"#).captures(line)?;
            let own = CableEnd {
                port_guid: parts.get(2).and_then(|own| guid(own.as_str())),
                ..self.current.clone()?
            };
            return self.add(
                own,
                &parts[1],
                (guid(&parts[3]), &parts[4]),
                Speed::new(&parts[5], &parts[6]),
            );
        }
        let parts = pattern!(r#"^(Switch|Ca)\s+\d+\s+"[SH]-([0-9a-f]+)"\s*#\s*"([^"]*)""#)
            .captures(line)?;
        self.current = Some(CableEnd {
            id: guid(&parts[2])?,
            is_switch: &parts[1] == "Switch",
            name: parts[3].trim().into(),
            port_guid: None,
        });
        Some(())
    }

    fn by_port(&mut self, line: &str) -> Option<()> {
        let form = pattern!(
            r"^(SW|CA)\s+\d+\s+(\d+)\s+(0x[0-9a-f]+)\s+(\d+)x\s+(\S+)\s+(?:-\s+(?:SW|CA)\s+\d+\s+(\d+)\s+(0x[0-9a-f]+)\s+\(\s*'([^']*)')?"
        );
        let parts = form.captures(line)?;
        self.unused_ports += usize::from(parts.get(6).is_none());
        let own = CableEnd {
            id: guid(&parts[3])?,
            is_switch: &parts[1] == "SW",
            name: parts.get(8)?.as_str().into(),
            port_guid: guid(&parts[3]),
        };
        self.add(own, &parts[2], (guid(&parts[7]), &parts[6]), Speed::new(&parts[4], &parts[5]))
    }

    fn link_info(&mut self, line: &str) -> Option<()> {
        let form = pattern!(
            r#"^(?:(0x[0-9a-f]+)\s+)?(?:"\s*([^"]*)"\s+)?(\d+)\s+(\d+)\[[^\]]*\]\s*==\((.*)\)==>\s*(?:0x[0-9a-f]+\s+)?(?:(\d+)\s+(\d+)\[)?"#
        );
        let parts = form.captures(line)?;
        self.unused_ports += usize::from(parts.get(6).is_none());
        let port_guid = parts.get(1).and_then(|own| guid(own.as_str()));
        // In the one-line form only the number of its ports tells a switch, which is settled at the end.
        let named = parts.get(2).map(|name| CableEnd {
            id: 0,
            is_switch: false,
            name: name.as_str().trim().into(),
            port_guid,
        });
        let own =
            CableEnd { id: parts[3].parse().ok()?, port_guid, ..named.or(self.current.clone())? };
        self.add(
            own,
            &parts[4],
            (parts.get(6)?.as_str().parse().ok(), &parts[7]),
            speed_of_lane(&parts[5]),
        )
    }
}

impl Reader for CablingReader {
    fn line(&mut self, line: &str, found: &mut Found) {
        let line = line.trim();
        let heading = |name: &str, is_switch: bool| {
            Some(CableEnd {
                id: 0,
                is_switch,
                name: name.trim().trim_end_matches(':').into(),
                port_guid: None,
            })
        };
        if let Some(rest) = line.strip_prefix("Switch: ") {
            self.current = heading(rest.split_once(' ').map_or("", |(_, name)| name), true);
        } else if let Some(name) = line.strip_prefix("CA: ") {
            self.current = heading(name, false);
        } else if line.starts_with("Switch")
            || line.starts_with("Ca")
            || (line.starts_with('[') && self.current.is_some())
        {
            self.discovered(line);
        } else if line.starts_with("SW ") || line.starts_with("CA ") {
            self.by_port(line);
        } else if line.contains(")==>") {
            self.link_info(line);
        } else if line.starts_with("src/query_smp") {
            found.warn("a part of the fabric did not answer, so it may be missing");
        }
        if !self.ends.is_empty() {
            found.mark(FactTopic::Fabric);
        }
    }

    fn finish(&mut self, found: &mut Found) {
        let has_many_ports = |id: u64| self.ends.range((id, 0)..=(id, u16::MAX)).nth(2).is_some();
        let end = |own: &CableEnd| CableEnd {
            is_switch: own.is_switch || has_many_ports(own.id),
            ..own.clone()
        };
        let mut cables = Vec::new();
        let mut halves = 0;
        for (key, (own, peer, speed)) in &self.ends {
            match self.ends.get(peer) {
                Some((other, ..)) if key < peer => cables.push(([end(own), end(other)], *speed)),
                Some(_) => {}
                None => halves += 1,
            }
        }
        if halves > 0 {
            found.warn(format!(
                "it is cut short: {halves} cables are listed from one end only, and are left out"
            ));
        }
        if !cables.is_empty() {
            let cabling = Cabling::new(cables);
            found.say(format!("{}; {} unused ports", cabling.in_words(), self.unused_ports));
            for oddity in cabling.oddities() {
                found.warn(oddity);
            }
            found.cabling = Some(cabling);
        }
    }
}
