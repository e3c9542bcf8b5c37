//! What switches and NICs do with packets: keys of the `[fabric]` table, laid over presets.

use super::document::{Item, ItemTable, Origin, Value};
use super::field::{Field, Section};
use super::rails::Rails;
use crate::base::error::{Error, Result, choose};
use crate::base::units::{Bytes, Picos, Rate};
use crate::model::catalog::{self, Catalog, Presets};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowControl {
    Credit,
    Pfc,
    None,
}

impl FlowControl {
    pub const NAMES: [(&'static str, Self); 3] =
        [("credit", Self::Credit), ("pfc", Self::Pfc), ("none", Self::None)];
}

#[derive(Clone, Debug, PartialEq)]
pub struct Transport {
    pub flow_control: FlowControl,
    pub congestion: Option<Congestion>,
    pub buffer: Buffer,
    pub credit: Bytes,
    pub watchdog: Option<Picos>,
    pub flowlet_gap: Picos,
    pub xmit_wait_tick: Bytes,
    pub timeout: Picos,
    pub retries: u32,
    /// How many packets a NIC can place ahead of a missing one.
    pub reorder_limit: usize,
    /// The chance that a packet is lost on its way.
    pub loss: f64,
    /// How fast a NIC can empty its buffer, where that is slower than its port.
    pub nic_drain: Option<Rate>,
    pub nic_buffer: Bytes,
    pub sharp: Sharp,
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

#[derive(Clone, Debug, PartialEq)]
pub struct Congestion {
    pub name: String,
    pub ecn_min: Bytes,
    pub ecn_max: Bytes,
    pub ecn_probability: f64,
    pub marks_on_arrival: bool,
    pub cnp_gap: Picos,
    pub dcqcn: Dcqcn,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dcqcn {
    pub gain: f64,
    pub alpha_period: Picos,
    /// Present for ConnectX, which cuts on a clock and not at each CNP.
    pub cut_gap: Option<Picos>,
    pub first_rate: f64,
    pub rate_timer: Picos,
    pub byte_counter: Option<Bytes>,
    pub recovery_steps: u32,
    pub additive: Rate,
    pub hyper: Rate,
    pub min_rate: Rate,
    pub always_clamp: bool,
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

/// The user's keys over the presets'.
struct Knobs<'a> {
    section: Section<'a>,
    presets: ItemTable,
}

impl Knobs<'_> {
    fn lay(&mut self, kind: &str, name: &str, presets: &Presets) -> Result<()> {
        let (name, preset) = catalog::find(kind, name, presets)?;
        let origin = Origin::Preset(format!("[{kind}.{name}]").into());
        for (key, figure) in presets.get("common").into_iter().flatten().chain(preset) {
            let number = figure.as_str().map_or(figure.to_string(), String::from);
            let text = if figure.unit.starts_with('(') {
                number
            } else {
                format!("{number} {}", figure.unit)
            };
            self.presets
                .insert(key.clone(), Item { value: Value::Text(text), origin: origin.clone() });
        }
        Ok(())
    }

    fn maybe<'k, T>(
        &'k self,
        key: &'k str,
        read: impl FnOnce(Field<'k>) -> Result<T>,
    ) -> Result<Option<T>> {
        let field =
            self.section.get(key).or(self.presets.get(key).map(|item| Field::top(key, item)));
        field.map(read).transpose()
    }

    fn get<'k, T>(&'k self, key: &'k str, read: impl FnOnce(Field<'k>) -> Result<T>) -> Result<T> {
        self.maybe(key, read)?
            .ok_or_else(|| Error::bad_input(format!("the presets give no `fabric.{key}`; set it")))
    }

    /// A size that a preset gives for another rate or capacity: that one, unless the user set the size.
    fn reference(&self, size: &str, rate: &str) -> Result<Option<Rate>> {
        self.section.get(size).is_none().then(|| self.get(rate, Field::rate)).transpose()
    }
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

fn share(field: Field) -> Result<f64> {
    Some(field.positive()?)
        .filter(|&share| share <= 1.0)
        .ok_or_else(|| field.error("must be at most 1"))
}

impl Transport {
    pub(super) fn read(
        section: Section,
        rails: &Rails,
        catalog: &Catalog,
        assumed: &mut Vec<String>,
    ) -> Result<Self> {
        let mut knobs = Knobs { section, presets: ItemTable::new() };
        for (key, usual, presets) in [
            ("switch", rails.link.switch.as_str(), &catalog.switch),
            ("nic", "connectx-7", &catalog.nic),
        ] {
            match section.get(key) {
                Some(field) => field.blame(knobs.lay(key, &field.text()?, presets))?,
                None => knobs.lay(key, usual, presets)?,
            }
        }
        let usual_flow_control =
            choose("flow control", &rails.link.flow_control, &FlowControl::NAMES)?;
        let controls: Vec<(&str, &str)> = catalog
            .congestion
            .keys()
            .map(String::as_str)
            .chain(["none"])
            .map(|name| (name, name))
            .collect();
        let control = section.read_or(
            "congestion_control",
            rails.link.congestion_control.as_str(),
            assumed,
            |f| f.choice(&controls),
        )?;
        let congestion = (control != "none").then(|| {
            knobs.lay("congestion", control, &catalog.congestion)?;
            Congestion::read(control, &knobs, rails)
        });
        let streams = [
            ("port", Streams::OnePerPort),
            ("switch", Streams::OnePerSwitch),
            ("none", Streams::None),
        ];
        Ok(Self {
            flow_control: section.read_or("flow_control", usual_flow_control, assumed, |f| {
                f.choice(&FlowControl::NAMES)
            })?,
            congestion: congestion.transpose()?,
            buffer: Buffer {
                size: knobs.get("buffer", some_bytes)?,
                capacity: knobs.reference("buffer", "capacity")?,
                cell: knobs.get("cell", some_bytes)?,
                alpha: knobs.get("buffer_alpha", Field::positive)?,
                xoff: knobs.maybe("xoff", some_bytes)?,
                headroom: knobs.maybe("headroom", Field::size)?,
                priorities: knobs.get("lossless_priorities", |f| f.count(1..=8))?,
                pause_reaction: knobs.maybe("pause_reaction", Field::time)?,
            },
            credit: knobs.get("credit", some_bytes)?,
            watchdog: knobs.get("watchdog", |f| {
                if f.flag() == Ok(false) { Ok(None) } else { some_time(f).map(Some) }
            })?,
            flowlet_gap: knobs.get("flowlet_gap", Field::time)?,
            xmit_wait_tick: knobs.get("xmit_wait_tick", some_bytes)?,
            timeout: knobs.get("timeout", some_time)?,
            retries: knobs.get("retries", |f| f.count(0..=1000))? as u32,
            reorder_limit: knobs.get("reorder_limit", |f| f.count(0..=1 << 24))?,
            loss: knobs
                .maybe("loss", |f| if f.text()? == "0" { Ok(0.0) } else { share(f) })?
                .unwrap_or(0.0),
            nic_drain: knobs.maybe("nic_drain", Field::rate)?,
            nic_buffer: knobs.get("nic_buffer", some_bytes)?,
            sharp: Sharp {
                streams: knobs.get("sharp_streams", |f| f.choice(&streams))?,
                trees: knobs.get("sharp_trees", |f| f.count(0..=1 << 16))?,
                window: Bytes(
                    knobs.get("sharp_payload", some_bytes)?.0
                        * knobs.get("sharp_quota", |f| f.count(1..=1 << 16))? as u64,
                ),
                threshold: knobs.get("sharp_threshold", Field::size)?,
                efficiency: knobs.get("sharp_efficiency", share)?,
            },
        })
    }

    pub fn is_lossless(&self) -> bool {
        self.flow_control != FlowControl::None && self.loss == 0.0
    }
}

impl Congestion {
    fn read(name: &str, knobs: &Knobs, rails: &Rails) -> Result<Self> {
        let threshold = |key: &str| {
            let scale =
                knobs.reference(key, "ecn_rate")?.map_or(1.0, |rate| rails.rate.gbs() / rate.gbs());
            Ok(Bytes((knobs.get(key, Field::size)?.as_f64() * scale) as u64))
        };
        let ecn_min = threshold("ecn_min")?;
        let ecn_max = threshold("ecn_max")?;
        if ecn_min > ecn_max {
            return Err(Error::bad_input(format!(
                "`fabric.ecn_min` ({ecn_min}) is above `fabric.ecn_max` ({ecn_max})"
            )));
        }
        Ok(Self {
            name: name.into(),
            ecn_min,
            ecn_max,
            ecn_probability: knobs.get("ecn_probability", share)?,
            marks_on_arrival: knobs
                .get("ecn_on", |f| f.choice(&[("arrival", true), ("departure", false)]))?,
            cnp_gap: knobs.get("cnp_gap", Field::time)?,
            dcqcn: Dcqcn {
                gain: knobs.get("dcqcn_gain", share)?,
                alpha_period: knobs.get("dcqcn_alpha_period", some_time)?,
                // The published rule cuts at each CNP, whatever gap is given.
                cut_gap: knobs.maybe("dcqcn_cut_gap", some_time)?.filter(|_| name != "dcqcn-paper"),
                first_rate: knobs.maybe("dcqcn_first_rate", share)?.unwrap_or(1.0),
                rate_timer: knobs.get("dcqcn_rate_timer", some_time)?,
                byte_counter: knobs.maybe("dcqcn_byte_counter", some_bytes)?,
                recovery_steps: knobs.get("dcqcn_recovery_steps", |f| f.count(0..=1000))? as u32,
                additive: knobs.get("dcqcn_additive", Field::rate)?,
                hyper: knobs.get("dcqcn_hyper", Field::rate)?,
                min_rate: knobs.get("dcqcn_min_rate", Field::rate)?,
                always_clamp: knobs.get("dcqcn_always_clamp", Field::flag)?,
            },
        })
    }
}
