//! What a chart shows, apart from how it is drawn.

use crate::ask::describe::Drawing;
use crate::base::units::{Bytes, trimmed};

#[derive(Clone)]
pub enum Chart {
    Lines(LineChart),
    Heat(Heat),
    Network(Drawing),
    Targets(Vec<TargetRow>),
}

/// One case's figures, as busbw in GB/s.
#[derive(Clone)]
pub struct TargetRow {
    pub name: String,
    pub ceiling: f64,
    pub range: [f64; 2],
    pub target: Option<f64>,
    pub measured: Option<f64>,
}

#[derive(Clone)]
pub struct LineChart {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    pub series: Vec<ChartSeries>,
}

#[derive(Clone)]
pub struct Axis {
    pub label: String,
    pub scale: Scale,
}

#[derive(Clone)]
pub enum Scale {
    /// From zero.
    Linear,
    Log,
    Bytes,
    /// At 0, 1, 2...
    Names(Vec<String>),
}

#[derive(Clone)]
pub struct ChartSeries {
    /// Empty if it is not to be in the legend.
    pub name: String,
    pub style: Style,
    pub colour: usize,
    pub points: Vec<(f64, f64)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Line,
    Dashed,
    Dots,
    /// Its points go along the lower edge, and back along the upper.
    Band,
}

#[derive(Clone)]
pub struct Heat {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    /// Column, row and figure.
    pub cells: Vec<(usize, usize, f64)>,
}

impl Chart {
    pub fn title(&self) -> &str {
        match self {
            Self::Lines(LineChart { title, .. })
            | Self::Heat(Heat { title, .. })
            | Self::Network(Drawing { title, .. }) => title,
            Self::Targets(_) => "Each target against its ceiling, range and measurement",
        }
    }
}

impl Axis {
    pub fn new(label: &str, scale: Scale) -> Self {
        Self { label: label.into(), scale }
    }

    /// Where a value lies along it.
    pub fn place(&self, value: f64) -> f64 {
        match self.scale {
            Scale::Linear | Scale::Names(_) => value,
            Scale::Log => value.log10(),
            Scale::Bytes => value.max(1.0).log2(),
        }
    }

    /// The label of a place; empty if none belongs there.
    pub fn tick(&self, place: f64) -> String {
        let is_whole = (place - place.round()).abs() < 1e-6 && place > -0.5;
        match &self.scale {
            Scale::Linear => trimmed(place, 4),
            Scale::Log => trimmed(format!("{:.1e}", 10f64.powf(place)).parse().unwrap_or(0.0), 4),
            Scale::Bytes if is_whole => Bytes(place.exp2().round() as u64).to_string(),
            Scale::Names(names) if is_whole => {
                names.get(place.round() as usize).cloned().unwrap_or_default()
            }
            _ => String::new(),
        }
    }
}

impl ChartSeries {
    pub fn new(
        name: &str,
        style: Style,
        colour: usize,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) -> Self {
        Self { name: name.into(), style, colour, points: points.into_iter().collect() }
    }

    /// From places with their lower and upper ends.
    pub fn band(name: &str, colour: usize, ends: &[(f64, f64, f64)]) -> Self {
        let lower = ends.iter().map(|own| (own.0, own.1));
        let upper = ends.iter().rev().map(|own| (own.0, own.2));
        Self::new(name, Style::Band, colour, lower.chain(upper))
    }
}
