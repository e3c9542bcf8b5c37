//! Draws charts, as SVG or as PNG.

use std::ops::Range;
use std::sync::Once;

use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::chart::{Axis, Chart, Heat, LineChart, Scale, Style, TargetRow};
use crate::ask::describe::Drawing;
use crate::base::error::printable;

const SIZE: (u32, u32) = (640, 420);
const FONT: &str = "sans-serif";
/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(40, 40, 40),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(140, 140, 140),
];
const TARGET_LINE: u32 = 26;
/// A target further above its ceiling than this many percent is drawn at the edge.
const MAX_PERCENT: f64 = 250.0;
const LEGEND_LINE: i32 = 18;

type Area<B> = DrawingArea<B, Shift>;
type Drawn<B> = Result<(), DrawingAreaErrorKind<<B as DrawingBackend>::ErrorType>>;
type Frame<'a, B> = ChartContext<'a, B, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

/// Rows and columns.
fn layout(charts: &[&Chart]) -> (u32, u32) {
    let columns = charts.len().clamp(1, 2);
    (charts.len().div_ceil(columns).max(1) as u32, columns as u32)
}

/// Of each chart. One of targets has a line for each.
fn height_of(charts: &[&Chart]) -> u32 {
    let height = |chart: &&Chart| match chart {
        Chart::Targets(rows) => 130 + TARGET_LINE * rows.len() as u32,
        _ => SIZE.1,
    };
    charts.iter().map(height).max().unwrap_or(SIZE.1)
}

pub fn svg(charts: &[&Chart]) -> String {
    let (rows, columns) = layout(charts);
    let mut text = String::new();
    draw(
        &SVGBackend::with_string(&mut text, (SIZE.0 * columns, height_of(charts) * rows))
            .into_drawing_area(),
        charts,
    )
    .expect("it is drawn in memory");
    text
}

pub fn png(charts: &[&Chart]) -> Vec<u8> {
    let (rows, columns) = layout(charts);
    let width = SIZE.0 * columns;
    let height = height_of(charts) * rows;
    let mut pixels = vec![0; 3 * (width * height) as usize];
    let mut file = Vec::new();
    draw(&BitMapBackend::with_buffer(&mut pixels, (width, height)).into_drawing_area(), charts)
        .expect("it is drawn in memory");
    let mut encoder = png::Encoder::new(&mut file, width, height);
    encoder.set_color(png::ColorType::Rgb);
    encoder
        .write_header()
        .and_then(|mut writer| writer.write_image_data(&pixels))
        .expect("it is encoded in memory");
    file
}

fn draw<B: DrawingBackend>(root: &Area<B>, charts: &[&Chart]) -> Drawn<B> {
    static REGISTER: Once = Once::new();
    REGISTER.call_once(|| {
        _ = plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular())
    });
    let (rows, columns) = layout(charts);
    root.fill(&WHITE)?;
    for (area, chart) in root.split_evenly((rows as usize, columns as usize)).iter().zip(charts) {
        area.draw_text(&short(chart.title(), 66), &(FONT, 19).into(), (12, 8))?;
        let area = area.margin(34, 4, 4, 22);
        match chart {
            Chart::Lines(own) => lines(&area, own)?,
            Chart::Heat(own) => heat(&area, own)?,
            Chart::Network(own) => network(&area, own)?,
            Chart::Targets(rows) => targets(&area, rows)?,
        }
    }
    root.present()
}

fn short(text: &str, most: usize) -> String {
    let text = printable(text);
    if text.chars().count() <= most {
        text
    } else {
        text.chars().take(most - 1).chain(['…']).collect()
    }
}

fn centred(size: i32) -> TextStyle<'static> {
    TextStyle::from((FONT, size)).pos(Pos::new(HPos::Center, VPos::Center))
}

/// From pale blue at 0, through amber, to red at 1.
fn warmth(share: f64) -> RGBColor {
    let stops = [[198.0, 219.0, 239.0], [250.0, 190.0, 70.0], [200.0, 40.0, 30.0]];
    let place = 2.0 * share.clamp(0.0, 1.0);
    let first = place.min(1.0) as usize;
    let part = place - (place.min(1.0) as usize) as f64;
    let [red, green, blue] = [0, 1, 2]
        .map(|light| (stops[first][light] * (1.0 - part) + stops[first + 1][light] * part) as u8);
    RGBColor(red, green, blue)
}

fn span(axis: &Axis, places: impl Iterator<Item = f64> + Clone, from_zero: bool) -> Range<f64> {
    let least = places.clone().reduce(f64::min).unwrap_or(0.0);
    let most = places.reduce(f64::max).unwrap_or(1.0);
    match &axis.scale {
        Scale::Names(names) => -0.5..names.len() as f64 - 0.5,
        Scale::Linear if from_zero => 0.0..if most > 0.0 { most * 1.06 } else { 1.0 },
        _ => {
            let room = if most > least { (most - least) * 0.03 } else { 1.0 };
            least - room..most + room
        }
    }
}

fn frame<'a, B: DrawingBackend>(
    area: &'a Area<B>,
    [x, y]: [&Axis; 2],
    [across, up]: [Range<f64>; 2],
    grid: bool,
) -> Result<Frame<'a, B>, DrawingAreaErrorKind<B::ErrorType>> {
    let letters = match &y.scale {
        Scale::Names(names) => names.iter().map(|name| name.chars().count()).max().unwrap_or(0),
        _ => 0,
    }
    .clamp(8, 30);
    let mut frame = ChartBuilder::on(area)
        .x_label_area_size(44)
        .y_label_area_size(18 + 7 * letters as u32)
        .build_cartesian_2d(across, up)?;
    let count = |axis: &Axis| {
        if let Scale::Names(names) = &axis.scale { (names.len() + 1).min(12) } else { 8 }
    };
    frame
        .configure_mesh()
        .x_labels(count(x))
        .y_labels(count(y))
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(if grid { 0.08 } else { 0.0 }))
        .label_style((FONT, 15))
        .axis_desc_style((FONT, 16))
        .x_label_formatter(&|place| short(&x.tick(*place), (70 / count(x)).max(7)))
        .y_label_formatter(&|place| short(&y.tick(*place), letters))
        .x_desc(short(&x.label, 60))
        .y_desc(short(&y.label, 40))
        .draw()?;
    Ok(frame)
}

/// Above the plot, where it hides nothing. Returns its height.
fn legend<B: DrawingBackend>(
    area: &Area<B>,
    entries: &[(String, RGBAColor)],
) -> Result<i32, DrawingAreaErrorKind<B::ErrorType>> {
    let mut left = 8;
    let mut top = 0;
    for (name, colour) in entries {
        let name = short(name, 40);
        let style = TextStyle::from((FONT, 15));
        let width = area.estimate_text_size(&name, &style)?.0 as i32 + 32;
        if left > 8 && left + width > area.dim_in_pixel().0 as i32 {
            left = 8;
            top += LEGEND_LINE;
        }
        area.draw(&Rectangle::new([(left, top + 3), (left + 13, top + 12)], colour.filled()))?;
        area.draw_text(&name, &style, (left + 18, top))?;
        left += width;
    }
    Ok(top + LEGEND_LINE + 6)
}

/// Cases differ tenfold in busbw, so each is drawn as a share of its own ceiling.
fn targets<B: DrawingBackend>(area: &Area<B>, rows: &[TargetRow]) -> Drawn<B> {
    let [range, target, measured, ceiling] =
        [COLOURS[0].mix(0.3), COLOURS[1].mix(1.0), COLOURS[3].mix(1.0), COLOURS[7].mix(1.0)];
    let entries = [
        ("healthy range", range),
        ("measured", measured),
        ("target", target),
        ("ceiling", ceiling),
    ];
    let below =
        area.margin(legend(area, &entries.map(|(name, colour)| (name.into(), colour)))?, 0, 0, 0);
    let percent = |row: &TargetRow, gbs: f64| (100.0 * gbs / row.ceiling).min(MAX_PERCENT);
    let figures = rows.iter().flat_map(|row| {
        row.target.into_iter().chain(row.measured).map(move |gbs| percent(row, gbs))
    });
    let across = 0.0..figures.fold(100.0, f64::max) * 1.06;
    let letters = rows.iter().map(|row| row.name.chars().count()).max().unwrap_or(0).min(30);
    let mut frame = ChartBuilder::on(&below)
        .x_label_area_size(44)
        .margin_left(16 + 8 * letters as u32)
        .build_cartesian_2d(across, rows.len() as f64 - 0.5..-0.5)?;
    frame
        .configure_mesh()
        .disable_y_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .label_style((FONT, 15))
        .axis_desc_style((FONT, 16))
        .x_label_formatter(&|percent| format!("{percent:.0}%"))
        .x_desc("busbw as a share of the case's ceiling")
        .draw()?;
    frame.draw_series(LineSeries::new(
        [(100.0, -0.5), (100.0, rows.len() as f64 - 0.5)],
        ceiling.stroke_width(3),
    ))?;
    let name_style = TextStyle::from((FONT, 15)).pos(Pos::new(HPos::Right, VPos::Center));
    for (place, row) in rows.iter().enumerate() {
        let y = place as f64;
        let [low, high] = row.range.map(|gbs| percent(row, gbs));
        let name = EmptyElement::at((0.0, y))
            + Text::new(short(&row.name, letters), (-8, 0), name_style.clone());
        frame.plotting_area().draw(&name)?;
        frame.draw_series([Rectangle::new([(low, y - 0.28), (high, y + 0.28)], range.filled())])?;
        frame.draw_series(
            row.measured.map(|gbs| Circle::new((percent(row, gbs), y), 5, measured.filled())),
        )?;
        let tick = |x: f64| PathElement::new([(x, y - 0.4), (x, y + 0.4)], target.stroke_width(3));
        frame.draw_series(row.target.map(|gbs| tick(percent(row, gbs))))?;
    }
    Ok(())
}

fn lines<B: DrawingBackend>(area: &Area<B>, chart: &LineChart) -> Drawn<B> {
    let colour = |own: &super::chart::ChartSeries| {
        COLOURS[own.colour % COLOURS.len()].mix(if own.style == Style::Band { 0.2 } else { 1.0 })
    };
    let named: Vec<_> = chart
        .series
        .iter()
        .filter(|own| !own.name.is_empty() && !own.points.is_empty())
        .map(|own| (own.name.clone(), colour(own)))
        .collect();
    let below = area.margin(legend(area, &named)?, 0, 0, 0);
    let placed = |own: &super::chart::ChartSeries| -> Vec<(f64, f64)> {
        own.points
            .iter()
            .map(|&(x, y)| (chart.x.place(x), chart.y.place(y)))
            .filter(|(x, y)| x.is_finite() && y.is_finite())
            .collect()
    };
    let all: Vec<(f64, f64)> = chart.series.iter().flat_map(placed).collect();
    let spans = [
        span(&chart.x, all.iter().map(|own| own.0), true),
        span(&chart.y, all.iter().map(|own| own.1), true),
    ];
    let mut frame = frame(&below, [&chart.x, &chart.y], spans, true)?;
    for own in &chart.series {
        let points = placed(own);
        let colour = colour(own);
        let dots = |radius: i32| {
            points.clone().into_iter().map(move |point| Circle::new(point, radius, colour.filled()))
        };
        match own.style {
            Style::Band if points.len() == 2 => {
                frame.draw_series(LineSeries::new(points.clone(), colour.stroke_width(12)))?
            }
            Style::Band => frame.draw_series(
                (!points.is_empty()).then(|| Polygon::new(points.clone(), colour.filled())),
            )?,
            Style::Dots => frame.draw_series(dots(if points.len() > 40 { 3 } else { 5 }))?,
            _ if points.len() == 1 => frame.draw_series(dots(4))?,
            Style::Line => {
                frame.draw_series(LineSeries::new(points.clone(), colour.stroke_width(2)))?
            }
            Style::Dashed => frame.draw_series(DashedLineSeries::new(
                points.clone(),
                7,
                5,
                colour.stroke_width(2),
            ))?,
        };
    }
    Ok(())
}

fn heat<B: DrawingBackend>(area: &Area<B>, chart: &Heat) -> Drawn<B> {
    const MAX_LABELLED: usize = 120;
    let most = chart.cells.iter().map(|cell| cell.2).fold(f64::MIN_POSITIVE, f64::max);
    let key = [0.0, 0.5, 1.0]
        .map(|share| (crate::base::units::trimmed(share * most, 1), warmth(share).mix(1.0)));
    let below = area.margin(legend(area, &key)?, 0, 0, 0);
    let mut frame = frame(
        &below,
        [&chart.x, &chart.y],
        [&chart.x, &chart.y].map(|axis| span(axis, [].into_iter(), false)),
        false,
    )?;
    let cells =
        || chart.cells.iter().map(|&(column, row, figure)| (column as f64, row as f64, figure));
    frame.draw_series(cells().map(|(x, y, figure)| {
        Rectangle::new([(x - 0.5, y - 0.5), (x + 0.5, y + 0.5)], warmth(figure / most).filled())
    }))?;
    let label = |(x, y, figure): (f64, f64, f64)| {
        Text::new(
            format!("{figure:.0$}", usize::from(most < 100.0)),
            (x, y),
            centred(15).color(if figure > 0.8 * most { &WHITE } else { &BLACK }),
        )
    };
    frame.draw_series(cells().filter(|_| chart.cells.len() <= MAX_LABELLED).map(label)).map(drop)
}

fn network<B: DrawingBackend>(area: &Area<B>, drawing: &Drawing) -> Drawn<B> {
    let has_loads = drawing.links.iter().any(|link| link.busy > 0.0);
    let key = [("idle", 0.0), ("busy half the call", 0.5), ("busy throughout", 1.0)]
        .map(|(name, busy)| (name.to_owned(), warmth(busy).mix(1.0)));
    let below = area.margin(legend(area, if has_loads { &key } else { &[] })?, 0, 8, 0);
    let (width, height) = below.dim_in_pixel();
    let rows = drawing.vertices.iter().map(|vertex| vertex.row + 1).max().unwrap_or(1);
    let mut counts = vec![0; rows];
    let columns: Vec<usize> = drawing
        .vertices
        .iter()
        .map(|vertex| (counts[vertex.row], counts[vertex.row] += 1).0)
        .collect();
    let pitch = |vertex: usize| f64::from(width) / counts[drawing.vertices[vertex].row] as f64;
    let at = |vertex: usize| {
        (
            ((columns[vertex] as f64 + 0.5) * pitch(vertex)) as i32,
            ((drawing.vertices[vertex].row as f64 + 0.5) * f64::from(height) / rows as f64) as i32,
        )
    };
    let mut links: Vec<_> = drawing.links.iter().collect();
    links.sort_by(|a, b| a.busy.total_cmp(&b.busy));
    for link in links {
        let [from, to] = link.ends.map(at);
        // A link along a row bows, so that it passes the devices between its ends.
        let bow = if from.1 == to.1 { 14 + (from.0 - to.0).abs() / 14 } else { 0 };
        let point = |step: i32| {
            (
                from.0 + (to.0 - from.0) * step / 8,
                from.1 + (to.1 - from.1) * step / 8 + bow * step * (8 - step) / 16,
            )
        };
        let points: Vec<_> = (0..=8).step_by(if bow > 0 { 1 } else { 8 }).map(point).collect();
        below.draw(&PathElement::new(
            points,
            warmth(link.busy).stroke_width(if link.busy > 0.0 { 3 } else { 2 }),
        ))?;
    }
    for (index, vertex) in drawing.vertices.iter().enumerate() {
        let (x, y) = at(index);
        let half = (pitch(index) / 2.0 - 2.0).clamp(1.0, 46.0) as i32;
        let corners = [(x - half, y - 11), (x + half, y + 11)];
        below.draw(&Rectangle::new(corners, WHITE.filled()))?;
        below.draw(&Rectangle::new(corners, BLACK.mix(0.6)))?;
        if half >= 14 {
            let name = if vertex.name.len() as i32 * 7 > 2 * half {
                vertex.name.trim_start_matches(|c: char| !c.is_ascii_digit())
            } else {
                &vertex.name
            };
            below.draw_text(&short(name, (half as usize * 2 / 7).max(2)), &centred(14), (x, y))?;
        }
    }
    Ok(())
}
