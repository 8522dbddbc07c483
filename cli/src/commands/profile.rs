//! `ferrotile profile`.

use std::path::PathBuf;

use clap::{Args, value_parser};
use ferrotile::data::Dataset;
use ferrotile::train::{Model, Options, Trainer};
use ferrotile::{Device, DeviceKind, OpRecord, Precision};
use serde::Serialize;
use serde_json::json;

use super::{Context, describe};
use crate::console::{Console, notice};
use crate::failure::Result;
use crate::files::check_outputs;
use crate::table::{Column, Table, figure, or_dash, percent};
use crate::{options, trace};

const NAME: Column = ("operator", -22);
/// What each run shows of an operator.
const FIGURES: [Column; 6] =
    [("|", 1), ("calls", 5), ("us", 7), ("share", 6), ("GFLOP/s", 7), ("GB/s", 6)];

/// Time each operator of a training step: on the CPU, and on the GPU with naive and tuned kernels
#[derive(Args)]
#[command(after_help = "\
Examples:
  ferrotile profile
  ferrotile profile --model mlp --precision tf32 --trace step.json")]
pub struct Profile {
    /// The network
    #[arg(long, default_value = "cnn", value_parser = options::model())]
    model: Model,
    /// The arithmetic of the tuned GPU run; the others are in f32
    #[arg(long, value_name = "P", default_value = "f32", value_parser = options::precision())]
    precision: Precision,
    /// The steps to average over
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u64).range(1..=10_000))]
    steps: u64,
    /// Write a Chrome trace, which ui.perfetto.dev opens
    #[arg(long, value_name = "FILE.json")]
    trace: Option<PathBuf>,
}

/// The same steps, on one device with one choice of kernels.
struct Run {
    name: &'static str,
    device: Device,
    records: Vec<OpRecord>,
    /// The microseconds of a step in real training, for the tuned run.
    graph_us: Option<f64>,
}

/// One operator's part in the average step of a run.
#[derive(Serialize)]
struct Total<'a> {
    run: &'static str,
    device: String,
    op: &'a str,
    calls: f64,
    us: f64,
    share: f64,
    flops_per_s: f64,
    bytes_per_s: f64,
}

impl Profile {
    pub fn run(self, context: &Context) -> Result {
        let device = context.open_timed_device()?;
        check_outputs(&[self.trace.as_deref()])?;
        let data = Dataset::sample();
        let mut runs = vec![self.measure("cpu", &Device::cpu(), &data, &Options::default())?];
        if device.kind() == DeviceKind::Cuda {
            let (mut naive, mut tuned) = (Options::default(), Options::default());
            (naive.kernel, tuned.precision) = (Some("naive".to_owned()), self.precision);
            runs.push(self.measure("gpu-naive", &device, &data, &naive)?);
            runs.push(self.measure("gpu-tuned", &device, &data, &tuned)?);
        } else {
            notice("note: with no GPU in use, only the CPU is profiled");
        }
        if let Some(path) = &self.trace {
            let tracks: Vec<_> = runs.iter().map(|run| (run.title(), &run.records[..])).collect();
            trace::write(path, &tracks)?;
        }
        self.show(context.console, &runs)
    }

    fn measure(
        &self,
        name: &'static str,
        device: &Device,
        data: &Dataset,
        options: &Options,
    ) -> Result<Run> {
        let mut trainer = Trainer::new(device, self.model.layers(data)?, data, options)?;
        // The first steps load kernels and grow the workspace.
        trainer.profile(2)?;
        let records = trainer.profile(self.steps)?;
        let mut graph_us = None;
        // Beside the naive kernel's times, those of the timers are nothing.
        if device.kind() == DeviceKind::Cuda && options.kernel.is_none() {
            trainer.epoch()?;
            let report = trainer.epoch()?;
            graph_us = Some(1e6 * report.epoch_s / report.step_losses.len() as f64);
        }
        Ok(Run { name, device: device.clone(), records, graph_us })
    }

    fn show(&self, console: Console, runs: &[Run]) -> Result {
        let mut columns = vec![NAME];
        columns.extend(runs.iter().flat_map(|_| FIGURES));
        let table = Table(&columns);
        console.text(format_args!("One step of {}, the mean of {}", self.model, self.steps))?;
        runs.iter().try_for_each(|run| console.text(run.title()))?;
        let width = Table(&FIGURES).heading().len();
        let names: String =
            runs.iter().map(|run| format!("  {:<width$}", format!("|  {}", run.name))).collect();
        let indent = NAME.1.unsigned_abs();
        console.text(format_args!("\n{:indent$}{}\n{}", "", names.trim_end(), table.heading()))?;

        let mut operators = Vec::new();
        for record in runs.iter().rev().flat_map(|run| &run.records) {
            if !operators.contains(&Some(record.name)) {
                operators.push(Some(record.name));
            }
        }
        for operator in operators.into_iter().chain([None]) {
            let mut cells = vec![operator.unwrap_or("total").to_owned()];
            for run in runs {
                let total = run.total(operator, self.steps as f64);
                total.iter().try_for_each(|total| console.record(total))?;
                cells.extend(figures(total.as_ref()));
            }
            console.text(table.row(&cells))?;
        }
        for (run, us) in runs.iter().filter_map(|run| Some((run.name, run.graph_us?))) {
            let text = format!(
                "{run}: {} us a step in training, where a graph runs without timers",
                figure(us)
            );
            console.result(&json!({ "summary": "graph", "run": run, "us": us }), text)?;
        }
        Ok(())
    }
}

impl Run {
    fn title(&self) -> String {
        format!("{}: {}", self.name, describe(&self.device))
    }

    /// The total of `operator`, or of them all.
    fn total<'a>(&self, operator: Option<&'a str>, steps: f64) -> Option<Total<'a>> {
        let calls =
            self.records.iter().filter(|record| operator.is_none_or(|name| name == record.name));
        let sum = |figure: fn(&OpRecord) -> f64| calls.clone().map(figure).sum::<f64>();
        let seconds = sum(|record| record.duration.as_secs_f64());
        let all_seconds: f64 =
            self.records.iter().map(|record| record.duration.as_secs_f64()).sum();
        calls.clone().next().map(|_| Total {
            run: self.name,
            device: self.device.to_string(),
            op: operator.unwrap_or("total"),
            calls: sum(|_| 1.0) / steps,
            us: 1e6 * seconds / steps,
            share: seconds / all_seconds,
            flops_per_s: sum(|record| record.flops as f64) / seconds,
            bytes_per_s: sum(|record| record.bytes as f64) / seconds,
        })
    }
}

fn figures(total: Option<&Total<'_>>) -> [String; 6] {
    [
        "|".to_owned(),
        or_dash(total, |total| ((100.0 * total.calls).round() / 100.0).to_string()),
        or_dash(total, |total| figure(total.us)),
        or_dash(total, |total| percent(total.share)),
        or_dash(total, |total| figure(total.flops_per_s / 1e9)),
        or_dash(total, |total| figure(total.bytes_per_s / 1e9)),
    ]
}
