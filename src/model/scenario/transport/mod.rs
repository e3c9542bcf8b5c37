//! What switches and NICs do with packets.

mod congestion;
mod depth;

pub use congestion::{Congestion, Dcqcn, Hpcc, Rccc, RttRule, Rule, Swift};
pub use depth::Depth;

use super::field::Field;
use super::presets::FabricKeys;
use super::rails::Rails;
use crate::base::error::{Result, choose};
use crate::base::names::names;
use crate::base::units::{Bytes, Picos, Rate};
use crate::model::catalog::Catalog;
use congestion::count_of_bytes;

const MAX_CLASSES: usize = 8;
pub const MAX_VIRTUAL_LANES: usize = 7;
/// What the first packet of a verbs write adds to the usual header, and what an ACK does.
const WRITE_HEADER: Bytes = Bytes(16);
const ACK_HEADER: Bytes = Bytes(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowControl {
    Credit,
    Pfc,
    None,
}

names!(FlowControl { Credit => "credit", Pfc => "pfc", None => "none" });

/// How a lost packet is found and sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    GoBackN,
    SelectiveRepeat,
    /// Selective, with a timer for each packet.
    Uet,
}

names!(Recovery { GoBackN => "go-back-n", SelectiveRepeat => "selective-repeat", Uet => "uet" });

/// How a sender that sprays picks each packet's entropy value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathChoice {
    Random,
    Oblivious,
    Bitmap,
    Reps,
    Mixed,
    /// MRC's: each value is one plane and one uplink, and they take turns.
    Rotation,
}

names!(PathChoice {
    Random => "random",
    Oblivious => "oblivious",
    Bitmap => "bitmap",
    Reps => "reps",
    Mixed => "mixed",
    Rotation => "rotation",
});

/// How a NIC spreads its traffic over its ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AcrossPlanes {
    /// A queue pair keeps to one plane for as long as that works.
    QueuePairs,
    /// Its packets take the planes in turn.
    Packets,
    /// It has a rate for each plane, and takes whichever is ready.
    Adaptive,
}

names!(AcrossPlanes { QueuePairs => "queue-pairs", Packets => "packets", Adaptive => "adaptive" });

#[derive(Clone, Debug, PartialEq)]
pub struct TrafficClass {
    pub name: String,
    /// Absent for a strict class, which goes before those that have one.
    pub weight: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Transport {
    pub recovery: Recovery,
    pub flow_control: FlowControl,
    pub congestion: Option<Congestion>,
    /// By tier, from the leaves up. The last holds for all higher ones.
    pub buffers: Vec<Buffer>,
    pub credit: Bytes,
    /// The most that one queue holds where there is no flow control, unless that is left to the shared buffer.
    pub queue_limit: Option<Depth>,
    pub trims: bool,
    /// There is always one. Strict ones are served in the order in which they are listed.
    pub classes: Vec<TrafficClass>,
    /// Absent where there are to be as many as keep the routes free of deadlock.
    pub virtual_lanes: Option<usize>,
    /// Of each data packet, of the first of a write beside that, and the whole of a control packet.
    pub header: Bytes,
    pub write_header: Bytes,
    pub control_packet: Bytes,
    pub ack_every: Bytes,
    /// Otherwise ACKs share the class of their data.
    pub acks_have_priority: bool,
    /// The most packets that a queue pair keeps unacknowledged, if they can arrive out of order.
    pub send_window: u32,
    /// Whether the user gave that, so that it holds on a fixed path too.
    pub has_window_on_any_path: bool,
    pub path_choice: PathChoice,
    pub paths: usize,
    pub across_planes: AcrossPlanes,
    /// Whether adaptive routing learns how much each way has left beyond the next switch.
    pub is_weighted: bool,
    /// In packets.
    pub ugal_bias: u64,
    pub watchdog: Option<Picos>,
    pub flowlet_gap: Picos,
    pub xmit_wait_tick: Bytes,
    pub timeout: Picos,
    /// If present, time-outs start at this and double.
    pub first_timeout: Option<Picos>,
    pub retries: u32,
    /// From a link's failure until its two ends avoid it, and until all other routes do.
    pub notice: Picos,
    pub reroute: Picos,
    /// How many packets a NIC can place ahead of a missing one.
    pub reorder_limit: usize,
    /// The chance that a packet is lost on its way.
    pub loss: f64,
    /// Of every link, after error correction.
    pub bit_error_rate: f64,
    /// Whether a link sends a damaged packet again itself.
    pub has_link_retry: bool,
    /// How fast a NIC can empty its buffer, where that is slower than its port.
    pub nic_drain: Option<Rate>,
    pub nic_buffer: Bytes,
    pub sharp: Sharp,
    pub stand_ins: Vec<String>,
}

/// A switch's shared packet buffer.
#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    pub size: Bytes,
    /// If present, the size is that of a switch of this capacity, and others have it in proportion.
    pub capacity: Option<Rate>,
    pub cell: Bytes,
    /// A queue may take this share of what is free.
    pub alpha: f64,
    /// A fixed threshold, in place of that share.
    pub xoff: Option<Bytes>,
    pub headroom: Option<Bytes>,
    pub priorities: usize,
    pub pause_reaction: Option<Picos>,
}

/// What a streaming SHARP tree needs to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Streams {
    OnePerPort,
    OnePerSwitch,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sharp {
    pub streams: Streams,
    pub trees: usize,
    /// What the low-latency mode has in flight.
    pub window: Bytes,
    /// Smaller slices take the low-latency mode.
    pub threshold: Bytes,
    pub efficiency: f64,
}

fn some_bytes(field: Field) -> Result<Bytes> {
    Some(field.size()?)
        .filter(|size| (1..=1 << 36).contains(&size.0))
        .ok_or_else(|| field.error("must be 1 B to 64 GiB"))
}

fn some_time(field: Field) -> Result<Picos> {
    Some(field.time()?)
        .filter(|time| time.0 >= 1000)
        .ok_or_else(|| field.error("must be at least 1 ns"))
}

fn time_or_off(field: Field) -> Result<Option<Picos>> {
    if field.flag() == Ok(false) { Ok(None) } else { some_time(field).map(Some) }
}

fn share(field: Field) -> Result<f64> {
    Some(field.positive()?)
        .filter(|&share| share <= 1.0)
        .ok_or_else(|| field.error("must be at most 1"))
}

impl Transport {
    /// It leaves in `keys` every preset that it laid.
    pub(super) fn read(
        keys: &mut FabricKeys,
        rails: &Rails,
        catalog: &Catalog,
        assumed: &mut Vec<String>,
    ) -> Result<Self> {
        let buffers = Buffer::read_tiers(keys, rails, catalog)?;
        match keys.section.get("nic") {
            Some(field) => field.blame(keys.lay("nic", &field.text()?, &catalog.nic))?,
            None => keys.lay("nic", "connectx-7", &catalog.nic)?,
        }
        keys.lay_one("link", &rails.link_name, &rails.link.fabric);
        let recovery =
            keys.maybe("transport", |f| f.choice(&Recovery::NAMES))?.unwrap_or(Recovery::GoBackN);
        keys.lay("transport", recovery.name(), &catalog.transport)?;
        let congestion = read_congestion(keys, rails, catalog, assumed)?;
        let keys = &*keys;
        let usual = choose("flow control", &rails.link.flow_control, &FlowControl::NAMES)?;
        let flow_control =
            keys.or_assume("flow_control", usual, assumed, |f| f.choice(&FlowControl::NAMES))?;
        let is_lossy = flow_control == FlowControl::None;
        let trims = is_lossy && keys.maybe("trimming", Field::flag)?.unwrap_or(false);
        let untrimmed = keys.field("queue_limit_untrimmed").filter(|_| !trims);
        let queue_limit =
            keys.section.get("queue_limit").or(untrimmed).or(keys.field("queue_limit"));
        let header = keys.maybe("header", |f| count_of_bytes(f, 1..=1024))?;
        let header = Bytes(header.unwrap_or((*rails.link.header).into()));
        let telemetry = match congestion.as_ref().map(|own| own.rule) {
            Some(Rule::Hpcc(hpcc)) => hpcc.telemetry,
            _ => Bytes::ZERO,
        };
        let is_uet = recovery == Recovery::Uet;
        let ack_classes = [("control", true), ("data", false)];
        Ok(Self {
            recovery,
            flow_control,
            congestion,
            buffers,
            credit: keys.get("credit", some_bytes)?,
            queue_limit: queue_limit.filter(|_| is_lossy).map(Depth::read).transpose()?,
            trims,
            classes: read_classes(keys.field("classes"))?,
            virtual_lanes: keys.maybe("virtual_lanes", |f| f.count(1..=MAX_VIRTUAL_LANES))?,
            header: header + telemetry,
            write_header: if is_uet { Bytes::ZERO } else { WRITE_HEADER },
            control_packet: header + telemetry + if is_uet { Bytes::ZERO } else { ACK_HEADER },
            ack_every: keys.get("ack_every", some_bytes)?,
            acks_have_priority: keys
                .maybe("ack_class", |f| f.choice(&ack_classes))?
                .unwrap_or(false),
            send_window: keys.get("send_window", |f| f.count(1..=1 << 23))? as u32,
            has_window_on_any_path: keys.section.get("send_window").is_some(),
            path_choice: keys
                .maybe("path_choice", |f| f.choice(&PathChoice::NAMES))?
                .unwrap_or(PathChoice::Random),
            paths: keys.maybe("paths", |f| f.count(1..=4096))?.unwrap_or(64),
            across_planes: keys
                .maybe("across_planes", |f| f.choice(&AcrossPlanes::NAMES))?
                .unwrap_or(AcrossPlanes::QueuePairs),
            is_weighted: keys.get("weighted_routing", Field::flag)?,
            ugal_bias: keys.get("ugal_bias", |f| f.count(0..=1 << 20))? as u64,
            watchdog: keys.get("watchdog", time_or_off)?,
            flowlet_gap: keys.get("flowlet_gap", Field::time)?,
            xmit_wait_tick: keys.get("xmit_wait_tick", some_bytes)?,
            timeout: keys.get("timeout", some_time)?,
            // Ultra Ethernet's follows from its queues, and not from the kind of link.
            first_timeout: keys
                .maybe("first_timeout", time_or_off)?
                .flatten()
                .filter(|_| !is_uet || keys.section.get("first_timeout").is_some()),
            retries: keys.get("retries", |f| f.count(0..=1000))? as u32,
            notice: keys.get("notice", Field::time)?,
            reroute: keys.get("reroute", Field::time)?,
            reorder_limit: keys.get("reorder_limit", |f| f.count(0..=1 << 24))?,
            loss: keys.maybe("loss", Field::chance)?.unwrap_or(0.0),
            bit_error_rate: keys.maybe("bit_error_rate", Field::bit_error_rate)?.unwrap_or(0.0),
            has_link_retry: keys.maybe("link_retry", Field::flag)?.unwrap_or(false),
            nic_drain: keys.maybe("nic_drain", Field::rate)?,
            nic_buffer: keys.get("nic_buffer", some_bytes)?,
            sharp: Sharp::read(keys)?,
            stand_ins: keys.stand_ins.clone(),
        })
    }

    pub fn is_lossless(&self) -> bool {
        self.flow_control != FlowControl::None
            && self.loss == 0.0
            && (self.bit_error_rate == 0.0 || self.has_link_retry)
    }

    pub fn buffer(&self, tier: usize) -> &Buffer {
        &self.buffers[tier.min(self.buffers.len() - 1)]
    }

    pub fn rule(&self) -> Option<Rule> {
        self.congestion.as_ref().map(|congestion| congestion.rule)
    }

    /// How long a queue pair goes on without progress before it gives up.
    pub fn patience(&self) -> Picos {
        Picos(self.timeout.0.saturating_mul(u64::from(self.retries) + 1))
    }
}

fn read_congestion(
    keys: &mut FabricKeys,
    rails: &Rails,
    catalog: &Catalog,
    assumed: &mut Vec<String>,
) -> Result<Option<Congestion>> {
    let names = catalog.congestion.keys().map(String::as_str).chain(["none"]);
    let controls: Vec<(&str, &str)> = names.map(|name| (name, name)).collect();
    let usual = rails.link.congestion_control.as_str();
    let name = keys.or_assume("congestion_control", usual, assumed, |f| f.choice(&controls))?;
    if name == "none" {
        return Ok(None);
    }
    keys.lay("congestion", name, &catalog.congestion)?;
    Congestion::read(name, keys, rails.rate).map(Some)
}

/// Reads `[{ name = "training", weight = 3 }, { name = "urgent", weight = "strict" }]`.
fn read_classes(list: Option<Field>) -> Result<Vec<TrafficClass>> {
    let Some(list) = list else {
        return Ok(vec![TrafficClass { name: "data".into(), weight: Some(1.0) }]);
    };
    let read = |whole: Field| {
        let table = super::field::Section::open(Some(whole.item), &super::keys::CLASS)?;
        let name = table
            .read("name", Field::text)?
            .ok_or_else(|| whole.error("needs a `name` for each"))?;
        let weight = table.read("weight", |f| match f.text()?.eq_ignore_ascii_case("strict") {
            true => Ok(None),
            false => f.count(1..=1000).map(|weight| Some(weight as f64)),
        })?;
        Ok(TrafficClass { name, weight: weight.unwrap_or(Some(1.0)) })
    };
    let classes = list.list(read)?;
    let repeats = |(place, class): (usize, &TrafficClass)| {
        classes[..place].iter().any(|other| other.name.eq_ignore_ascii_case(&class.name))
    };
    if !(1..=MAX_CLASSES).contains(&classes.len()) || classes.iter().enumerate().any(repeats) {
        return Err(list.error(format!("must list 1 to {MAX_CLASSES} classes of different names")));
    }
    Ok(classes)
}

impl Buffer {
    /// It leaves the leaves' preset in `keys`.
    fn read_tiers(keys: &mut FabricKeys, rails: &Rails, catalog: &Catalog) -> Result<Vec<Self>> {
        let section = keys.section;
        let mut tiers = 1;
        for field in ["switch", "buffer"].iter().filter_map(|key| section.get(key)) {
            tiers = tiers.max(field.list(Ok)?.len().min(super::fabric::MAX_TIERS));
        }
        let read = |keys: &mut FabricKeys, tier: usize| {
            match section.get("switch") {
                Some(field) => {
                    let name = field.of_tier(tier)?.text()?;
                    field.blame(keys.lay("switch", &name, &catalog.switch))?
                }
                None => keys.lay("switch", &rails.link.switch, &catalog.switch)?,
            }
            // A chip that is named has the buffer that it has, whatever ports are asked of it.
            let is_given = section.get("buffer").or(section.get("switch")).is_some();
            Ok(Self {
                size: keys.get("buffer", |f| some_bytes(f.of_tier(tier)?))?,
                capacity: keys.maybe("capacity", Field::rate)?.filter(|_| !is_given),
                cell: keys.get("cell", some_bytes)?,
                alpha: keys.get("buffer_alpha", Field::positive)?,
                xoff: keys.maybe("xoff", some_bytes)?,
                headroom: keys.maybe("headroom", Field::size)?,
                priorities: keys.get("lossless_priorities", |f| f.count(1..=8))?,
                pause_reaction: keys.maybe("pause_reaction", Field::time)?,
            })
        };
        let upper: Vec<Self> =
            (1..tiers).map(|tier| read(&mut keys.clone(), tier)).collect::<Result<_>>()?;
        Ok([read(keys, 0)?].into_iter().chain(upper).collect())
    }
}

impl Sharp {
    fn read(keys: &FabricKeys) -> Result<Self> {
        let streams = [
            ("port", Streams::OnePerPort),
            ("switch", Streams::OnePerSwitch),
            ("none", Streams::None),
        ];
        let quota = keys.get("sharp_quota", |f| f.count(1..=1 << 16))?;
        Ok(Self {
            streams: keys.get("sharp_streams", |f| f.choice(&streams))?,
            trees: keys.get("sharp_trees", |f| f.count(0..=1 << 16))?,
            window: Bytes(keys.get("sharp_payload", some_bytes)?.0 * quota as u64),
            threshold: keys.get("sharp_threshold", Field::size)?,
            efficiency: keys.get("sharp_efficiency", share)?,
        })
    }
}
