//! SVG plots: bars, learning curves and a roofline.

use std::error::Error;
use std::ops::Range;
use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::failure::{Failure, Result};
use crate::files::write_file;
use crate::table::figure;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), Box<dyn Error>>;

const FONT: &str = "sans-serif";
const WIDTH: u32 = 900;
const GRID: RGBColor = RGBColor(225, 225, 225);
/// Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 5] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(213, 94, 0),
];

/// One panel of horizontal bars.
pub struct Bars {
    pub title: String,
    pub bars: Vec<(String, f64)>,
    /// A value to compare with, drawn as a line, and its name.
    pub reference: Option<(String, f64)>,
}

/// Named lines of (x, y) points in one panel.
pub struct Curves {
    pub y_label: &'static str,
    pub lines: Vec<(&'static str, Vec<(f64, f64)>)>,
}

/// Operators against the machine's ceilings.
pub struct Roofline {
    /// Memory bandwidth in TB/s.
    pub bandwidth: f64,
    /// Each precision's TFLOP/s.
    pub ceilings: Vec<(String, f64)>,
    /// Each operator's FLOPs a byte and TFLOP/s.
    pub points: Vec<(String, f64, f64)>,
}

pub fn bars(path: &Path, title: &str, axis: &str, panels: &[Bars]) -> Result {
    let height = |panel: &Bars| 100 + 20 * panel.bars.len() as u32;
    save(path, title, panels.iter().map(height).sum(), &|area| {
        let mut rest = area.clone();
        for (panel, colour) in panels.iter().zip(COLOURS.iter().cycle()) {
            let (top, below) = rest.split_vertically(height(panel));
            draw_bars(&top, axis, panel, colour)?;
            rest = below;
        }
        Ok(())
    })
}

fn draw_bars(area: &Area<'_>, axis: &str, panel: &Bars, colour: &RGBColor) -> Drawn {
    let values = panel.bars.iter().chain(&panel.reference).map(|(_, value)| *value);
    let (right, rows) = (1.12 * extent(values).end, panel.bars.len() as f64);
    let mut chart = ChartBuilder::on(area)
        .caption(plain(&panel.title), (FONT, 19))
        .margin_right(20)
        .margin_bottom(15)
        .margin_left(230)
        .x_label_area_size(45)
        .build_cartesian_2d(0.0..right, 0.0..rows + 0.8)?;
    let mut mesh = chart.configure_mesh();
    mesh.disable_y_mesh().max_light_lines(0).bold_line_style(GRID);
    mesh.label_style((FONT, 15)).x_desc(axis).draw()?;
    if let Some((name, value)) = &panel.reference {
        let line = PathElement::new([(*value, 0.0), (*value, rows)], BLACK.mix(0.6));
        chart.plotting_area().draw(&line)?;
        label(area, name, chart.backend_coord(&(*value, rows + 0.45)), HPos::Center)?;
    }
    for (index, (name, value)) in panel.bars.iter().enumerate() {
        let y = rows - index as f64 - 0.5;
        let bar = Rectangle::new([(0.0, y - 0.38), (*value, y + 0.38)], colour.filled());
        chart.plotting_area().draw(&bar)?;
        let ((left, row), (end, _)) =
            (chart.backend_coord(&(0.0, y)), chart.backend_coord(&(*value, y)));
        label(area, name, (left - 8, row), HPos::Right)?;
        // A value that the reference line would strike through moves past it.
        let mut line = panel.reference.iter().map(|(_, value)| chart.backend_coord(&(*value, y)).0);
        let start = line.find(|line| (end..end + 48).contains(line)).unwrap_or(end);
        label(area, &figure(*value), (start + 5, row), HPos::Left)?;
    }
    Ok(())
}

pub fn curves(path: &Path, title: &str, x_label: &str, panels: &[Curves]) -> Result {
    save(path, title, 360, &|area| {
        let areas = area.split_evenly((1, panels.len()));
        areas.iter().zip(panels).try_for_each(|(area, panel)| draw_curves(area, x_label, panel))
    })
}

fn draw_curves(area: &Area<'_>, x_label: &str, panel: &Curves) -> Drawn {
    let points = || panel.lines.iter().flat_map(|(_, points)| points);
    let padded = |Range { start, end }: Range<f64>| {
        let margin = if end > start { 0.06 * (end - start) } else { 0.5 };
        start - margin..end + margin
    };
    let mut chart = ChartBuilder::on(area)
        .margin(15)
        .x_label_area_size(45)
        .y_label_area_size(65)
        .build_cartesian_2d(
        padded(extent(points().map(|p| p.0))),
        padded(extent(points().map(|p| p.1))),
    )?;
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0).bold_line_style(GRID).label_style((FONT, 15)).x_labels(8).y_labels(8);
    mesh.x_label_formatter(&short).y_label_formatter(&short);
    mesh.x_desc(x_label).y_desc(panel.y_label).draw()?;
    for ((name, points), colour) in panel.lines.iter().zip(COLOURS) {
        let style = colour.filled().stroke_width(2);
        let dot = if points.len() < 50 { 3 } else { 0 };
        chart
            .draw_series(LineSeries::new(points.iter().copied(), style).point_size(dot))?
            .label(*name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    if panel.lines.len() > 1 {
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::UpperRight).label_font((FONT, 15));
        legend.background_style(WHITE).border_style(GRID).draw()?;
    }
    Ok(())
}

pub fn roofline(path: &Path, title: &str, roofline: &Roofline) -> Result {
    save(path, title, 560.max(40 + 20 * roofline.points.len() as u32), &|area| {
        draw_roofline(area, roofline)
    })
}

fn draw_roofline(area: &Area<'_>, roofline: &Roofline) -> Drawn {
    let Roofline { bandwidth, ceilings, points } = roofline;
    let ridges = ceilings.iter().map(|(_, peak)| peak / bandwidth);
    let x = extent(points.iter().map(|point| point.1).chain(ridges));
    let y = extent(points.iter().map(|point| point.2).chain(ceilings.iter().map(|c| c.1)));
    let (left, right) = (x.start / 2.0, x.end * 8.0);
    let (bottom, top) = ((y.start / 2.0).min(left * bandwidth), y.end * 2.0);
    // The points are numbered and named beside the chart, since many lie close together.
    let (area, key) = area.split_horizontally(WIDTH - 250);
    let mut chart = ChartBuilder::on(&area)
        .margin(15)
        .x_label_area_size(45)
        .y_label_area_size(65)
        .build_cartesian_2d((left..right).log_scale(), (bottom..top).log_scale())?;
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0).bold_line_style(GRID).label_style((FONT, 15));
    mesh.x_label_formatter(&short).y_label_formatter(&short);
    mesh.x_desc("FLOPs a byte").y_desc("TFLOP/s").draw()?;
    for (name, peak) in ceilings {
        let roof = [(left, left * bandwidth), (peak / bandwidth, *peak), (right, *peak)];
        chart.plotting_area().draw(&PathElement::new(roof, BLACK.mix(0.6)))?;
        let (x, y) = chart.backend_coord(&(right, *peak));
        label(&area, &format!("{name}: {}", figure(*peak)), (x, y - 9), HPos::Right)?;
    }
    let (x, y) = chart.backend_coord(&(left, top));
    label(
        &area,
        &format!("slope: memory, {} TB/s", figure(*bandwidth)),
        (x + 10, y + 14),
        HPos::Left,
    )?;
    // Points that touch share one label.
    let mut taken = Vec::new();
    let mut labels: Vec<((i32, i32), String)> = Vec::new();
    for (index, (name, intensity, rate)) in points.iter().enumerate() {
        let (point, number) = ((*intensity, *rate), (index + 1).to_string());
        chart.plotting_area().draw(&Circle::new(point, 4, COLOURS[0].filled()))?;
        let (x, y) = chart.backend_coord(&point);
        taken.push([x - 4, y - 4, x + 4, y + 4]);
        match labels.iter_mut().find(|(at, _)| (at.0 - x).abs() < 6 && (at.1 - y).abs() < 6) {
            Some((at, text)) => (at.0, *text) = (at.0.max(x), format!("{text}, {number}")),
            None => labels.push(((x, y), number.clone())),
        }
        let row = key.get_base_pixel();
        let row = (row.0 + 20, row.1 + 25 + 20 * index as i32);
        label(&key, &number, row, HPos::Right)?;
        label(&key, name, (row.0 + 8, row.1), HPos::Left)?;
    }
    labels.iter().try_for_each(|(point, text)| {
        label(&area, text, free_spot(&mut taken, *point, 8 * text.len() as i32), HPos::Left)
    })
}

/// Where a label of this width can start, beside a point and clear of every box that is `taken`.
fn free_spot(taken: &mut Vec<[i32; 4]>, (x, y): (i32, i32), width: i32) -> (i32, i32) {
    let (left, right, middle) = (x - 7 - width, x + 7, x - width / 2);
    let spots = [(right, y), (left, y), (middle, y + 14), (middle, y - 14), (right, y + 12)];
    let outline = |(x, y): (i32, i32)| [x, y - 6, x + width, y + 6];
    let apart = |a: [i32; 4], b: [i32; 4]| a[2] < b[0] || b[2] < a[0] || a[3] < b[1] || b[3] < a[1];
    let is_free = |spot: &(i32, i32)| taken.iter().all(|&other| apart(outline(*spot), other));
    let spot = spots.into_iter().find(is_free).unwrap_or(spots[0]);
    taken.push(outline(spot));
    spot
}

fn save(path: &Path, title: &str, height: u32, draw: &dyn Fn(&Area<'_>) -> Drawn) -> Result {
    let mut svg = String::new();
    let render = |svg| -> Drawn {
        let root = SVGBackend::with_string(svg, (WIDTH, height + 45)).into_drawing_area();
        root.fill(&WHITE)?;
        draw(&root.margin(8, 0, 0, 0).titled(&plain(title), (FONT, 22))?)?;
        Ok(root.present()?)
    };
    render(&mut svg).map_err(|error| Failure::unwritable(path, error))?;
    write_file(path, &[svg.as_bytes()])
}

/// Writes `text` at a pixel of the whole picture.
fn label(area: &Area<'_>, text: &str, (x, y): (i32, i32), side: HPos) -> Drawn {
    let style = TextStyle::from((FONT, 15)).pos(Pos::new(side, VPos::Center));
    let origin = area.get_base_pixel();
    Ok(area.draw_text(&plain(text), &style, (x - origin.0, y - origin.1))?)
}

/// The backend escapes markup, but XML has no way at all to write most control characters.
fn plain(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "\u{fffd}")
}

/// A tick's value without trailing zeros.
fn short(value: &f64) -> String {
    format!("{value:.6}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// From the least finite value to the greatest; 1..1 if there is none.
fn extent(values: impl Iterator<Item = f64>) -> Range<f64> {
    let ranges = values.filter(|value| value.is_finite()).map(|value| value..value);
    ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(1.0..1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_moves_out_of_the_way_of_another() {
        let mut taken = Vec::new();
        assert_eq!(free_spot(&mut taken, (100, 100), 16), (107, 100));
        assert_eq!(free_spot(&mut taken, (100, 108), 16), (77, 108));
    }

    #[test]
    fn text_stays_text() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "<script>&\u{1}";
        let panel = Bars { title: text.into(), bars: vec![(text.into(), 1.0)], reference: None };
        bars(file.path(), text, "speed", &[panel]).unwrap();
        let svg = std::fs::read_to_string(file.path()).unwrap();
        assert_eq!(svg.matches("&lt;script&gt;&amp;\u{fffd}").count(), 3, "{svg}");
    }
}
