//! `ferrotile bench gemm --with-copies`.

use ferrotile::Precision;
use ferrotile_bench::{Bench, Layout, Shape};
use serde_json::json;

use crate::console::Console;
use crate::failure::Result;
use crate::plot::Bars;
use crate::table::{Table, figure};

const TABLE: Table<'_> = Table(&[
    ("shape", -20),
    ("compute us", 10),
    ("with copies", 11),
    ("cpu us", 10),
    ("speed-up", 8),
]);

/// Square products on both sides of the size at which a GPU starts to pay.
pub fn squares() -> Vec<Shape> {
    let sides = [32, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096];
    sides.map(|side| Shape::new([side; 3], Layout::default())).to_vec()
}

/// Prints the table of one precision, and makes the plot's panel.
pub fn compare(
    console: Console,
    bench: &Bench<'_>,
    shapes: &[Shape],
    precision: Precision,
) -> Result<Bars> {
    console.text(format_args!("\n{precision}\n{}", TABLE.heading()))?;
    let mut rows = Vec::new();
    for &shape in shapes {
        let row = bench.with_copies(shape, precision)?;
        let figures = [row.compute_us, row.with_copies_us, row.cpu_us, row.speedup].map(figure);
        console.result(&row, TABLE.row(&[&[shape.to_string()], &figures[..]].concat()))?;
        rows.push(row);
    }
    let bars = rows.iter().map(|row| (row.shape.to_string(), row.speedup)).collect();

    rows.sort_by(|a, b| b.shape.flops().total_cmp(&a.shape.flops()));
    let break_even =
        rows.iter().take_while(|row| row.speedup > 1.0).last().map(|row| row.shape.to_string());
    let text = match &break_even {
        Some(shape) => format!("faster than cpu from {shape} up"),
        None => "no faster than cpu on the largest shape".to_owned(),
    };
    let record =
        json!({ "summary": "copies", "precision": precision.name(), "break_even": break_even });
    console.result(&record, text)?;
    Ok(Bars { title: precision.to_string(), bars, reference: Some(("cpu".to_owned(), 1.0)) })
}
