//! The settings of each congestion control, and of the marking that it listens to.

use super::{Depth, share, some_bytes, some_time};
use crate::base::error::{Error, Result};
use crate::base::units::{Bytes, Picos, Rate};
use crate::model::scenario::field::Field;
use crate::model::scenario::presets::FabricKeys;

#[derive(Clone, Debug, PartialEq)]
pub struct Congestion {
    pub name: String,
    pub rule: Rule,
    pub marking: Option<Marking>,
    /// If present, receivers answer marks with CNPs so far apart, and not with ACKs.
    pub cnp_gap: Option<Picos>,
}

/// Random early marking, by the bytes in a queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Marking {
    pub min: Depth,
    pub max: Depth,
    /// At `max`. Above that, every packet is marked.
    pub probability: f64,
    pub is_on_arrival: bool,
    pub is_on_last_hop: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    Dcqcn(Dcqcn),
    Rtt(RttRule),
    Nscc { largest_window: Depth },
    Rccc(Rccc),
    Hpcc(Hpcc),
    Swift(Swift),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dcqcn {
    pub gain: f64,
    pub alpha_period: Picos,
    /// Present for ConnectX, which cuts on a clock and not at each CNP.
    pub cut_gap: Option<Picos>,
    pub first_rate: f64,
    /// The least share of its rate that one cut leaves.
    pub least_kept: f64,
    pub rate_timer: Picos,
    pub byte_counter: Option<Bytes>,
    pub recovery_steps: u32,
    pub additive: Rate,
    pub hyper: Rate,
    pub min_rate: Rate,
    pub always_clamp: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RttRule {
    /// Above the least round trip that was seen.
    pub threshold: Picos,
    pub longest: Picos,
    /// A share of the line rate.
    pub step: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rccc {
    pub largest_window: Depth,
    pub grant: Bytes,
    /// Of its line rate, that a receiver grants.
    pub share: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hpcc {
    pub utilization: f64,
    pub stages: u32,
    pub additive: Depth,
    /// What the switches' stamps add to each packet.
    pub telemetry: Bytes,
}

/// Windows are in packets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Swift {
    pub base_target: Picos,
    pub additive: f64,
    pub beta: f64,
    pub largest_cut: f64,
    pub least_window: f64,
}

impl Congestion {
    pub(super) fn read(name: &str, keys: &FabricKeys, nic_rate: Rate) -> Result<Self> {
        let rules = ["dcqcn", "rtt", "nscc", "rccc", "hpcc", "swift"].map(|rule| (rule, rule));
        // A preset of the user's that has DCQCN's keys need not name its rule.
        let rule = match keys.maybe("rule", |f| f.choice(&rules))? {
            None if keys.field("dcqcn_gain").is_some() => "dcqcn",
            None => {
                return Err(Error::bad_input(format!(
                    "the preset [congestion.{name}] needs a `rule`: dcqcn, rtt, nscc, rccc, hpcc or swift"
                )));
            }
            Some(rule) => rule,
        };
        let largest_window = || keys.get("largest_window", Depth::read);
        let rule = match rule {
            "dcqcn" => Rule::Dcqcn(Dcqcn::read(name, keys)?),
            "rtt" => Rule::Rtt(RttRule {
                threshold: keys.get("rtt_threshold", some_time)?,
                longest: keys.get("rtt_longest", some_time)?,
                step: keys.get("rtt_step", share)?,
            }),
            "nscc" => Rule::Nscc { largest_window: largest_window()? },
            "rccc" => Rule::Rccc(Rccc {
                largest_window: largest_window()?,
                grant: keys.get("rccc_grant", |f| Ok(Bytes(count_of_bytes(f, 256..=1 << 24)?)))?,
                share: keys.get("rccc_share", share)?,
            }),
            "hpcc" => Rule::Hpcc(Hpcc {
                utilization: keys.get("hpcc_utilization", share)?,
                stages: keys.get("hpcc_stages", |f| f.count(0..=1000))? as u32,
                additive: keys.get("hpcc_additive", Depth::read)?,
                telemetry: keys
                    .get("hpcc_telemetry", |f| Ok(Bytes(count_of_bytes(f, 0..=1024)?)))?,
            }),
            _ => Rule::Swift(Swift {
                base_target: keys.get("swift_base_target", some_time)?,
                additive: keys.get("swift_additive", Field::positive)?,
                beta: keys.get("swift_beta", share)?,
                largest_cut: keys.get("swift_largest_cut", share)?,
                least_window: keys.get("swift_least_window", share)?,
            }),
        };
        let hears_cnps = matches!(rule, Rule::Dcqcn(_) | Rule::Rtt(_));
        let hears_marks = !matches!(rule, Rule::Hpcc(_) | Rule::Swift(_));
        Ok(Self {
            name: name.into(),
            rule,
            marking: hears_marks.then(|| Marking::read(keys, nic_rate)).transpose()?,
            cnp_gap: hears_cnps.then(|| keys.get("cnp_gap", Field::time)).transpose()?,
        })
    }
}

pub(super) fn count_of_bytes(field: Field, range: std::ops::RangeInclusive<u64>) -> Result<u64> {
    Some(field.size()?.0)
        .filter(|bytes| range.contains(bytes))
        .ok_or_else(|| field.error(format!("must be {} to {} bytes", range.start(), range.end())))
}

impl Marking {
    fn read(keys: &FabricKeys, nic_rate: Rate) -> Result<Self> {
        let threshold = |key: &str| {
            let preset_rate =
                keys.maybe("ecn_rate", Field::rate)?.filter(|_| keys.section.get(key).is_none());
            Ok(match (keys.get(key, Depth::read)?, preset_rate) {
                (Depth::Bytes(bytes), Some(rate)) => {
                    Depth::Bytes(Bytes((bytes.as_f64() * nic_rate.gbs() / rate.gbs()) as u64))
                }
                (depth, _) => depth,
            })
        };
        let min = threshold("ecn_min")?;
        let max = threshold("ecn_max")?;
        let is_inverted = match (min, max) {
            (Depth::Bytes(min), Depth::Bytes(max)) => (min > max).then(|| format!("({min}) ")),
            (Depth::Time(min), Depth::Time(max)) => (min > max).then(String::new),
            (Depth::RoundTrips(min), Depth::RoundTrips(max)) => (min > max).then(String::new),
            _ => None,
        };
        if let Some(size) = is_inverted {
            return Err(Error::bad_input(format!(
                "`fabric.ecn_min` {size}is above `fabric.ecn_max`; set both"
            )));
        }
        Ok(Self {
            min,
            max,
            probability: keys.get("ecn_probability", share)?,
            is_on_arrival: keys
                .get("ecn_on", |f| f.choice(&[("arrival", true), ("departure", false)]))?,
            is_on_last_hop: keys.maybe("ecn_last_hop", Field::flag)?.unwrap_or(true),
        })
    }
}

impl Dcqcn {
    fn read(name: &str, keys: &FabricKeys) -> Result<Self> {
        Ok(Self {
            gain: keys.get("dcqcn_gain", share)?,
            alpha_period: keys.get("dcqcn_alpha_period", some_time)?,
            // The published rule cuts at each CNP, whatever gap is given.
            cut_gap: keys.maybe("dcqcn_cut_gap", some_time)?.filter(|_| name != "dcqcn-paper"),
            first_rate: keys.maybe("dcqcn_first_rate", share)?.unwrap_or(1.0),
            least_kept: keys.maybe("dcqcn_least_kept", share)?.unwrap_or(0.5),
            rate_timer: keys.get("dcqcn_rate_timer", some_time)?,
            byte_counter: keys.maybe("dcqcn_byte_counter", some_bytes)?,
            recovery_steps: keys.get("dcqcn_recovery_steps", |f| f.count(0..=1000))? as u32,
            additive: keys.get("dcqcn_additive", Field::rate)?,
            hyper: keys.get("dcqcn_hyper", Field::rate)?,
            min_rate: keys.get("dcqcn_min_rate", Field::rate)?,
            always_clamp: keys.get("dcqcn_always_clamp", Field::flag)?,
        })
    }
}
