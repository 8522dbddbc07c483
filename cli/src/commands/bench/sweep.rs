//! `ferrotile bench sweep` and `ferrotile bench fit`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use ferrotile::Precision;
use ferrotile_bench::{Bench, Effort, Ratios};
use serde_json::json;

use super::fail_if_any;
use crate::commands::{Context, describe};
use crate::console::notice;
use crate::failure::{Failure, Result};
use crate::files::{check_outputs, write_file};
use crate::options;
use crate::table::Table;

/// Room for a sweep of well over half an hour.
const MAX_BYTES: u64 = 128 << 20;

const TABLE: Table<'_> = Table(&[
    ("held out", -22),
    ("problems", 8),
    ("now: mean", 9),
    ("median", 6),
    ("worst", 6),
    ("fitted: mean", 12),
    ("median", 6),
    ("worst", 6),
]);

/// Time the choices of dispatch on many random problems, for `bench fit`
#[derive(Args)]
#[command(after_help = "\
Example:
  ferrotile bench sweep sweep.jsonl --seconds 20 --precision bf16")]
pub struct Sweep {
    /// Where to write the measurements
    #[arg(value_name = "FILE.jsonl")]
    output: PathBuf,
    /// How long to measure
    #[arg(long, value_name = "N", default_value_t = 55, value_parser = clap::value_parser!(u16).range(1..=1800))]
    seconds: u16,
    /// The arithmetic [repeatable] [default: all]
    #[arg(long = "precision", value_name = "P", value_parser = options::precision(), value_delimiter = ',')]
    precisions: Vec<Precision>,
    /// The seed of the random problems
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

impl Sweep {
    pub fn run(self, context: &Context) -> Result {
        check_outputs(&[Some(&self.output)])?;
        let stream = context.open_gpu("a sweep")?.stream()?;
        notice(format_args!("measuring on {} for {} s", describe(stream.device()), self.seconds));
        let precisions = if self.precisions.is_empty() { Precision::ALL } else { &self.precisions };
        let (time, mut failures) = (Duration::from_secs(self.seconds.into()), 0);
        let sweep = Bench::new(&stream, Effort::Quick).sweep(
            precisions,
            time,
            self.seed,
            &mut |error| {
                notice(format_args!("error: {error}"));
                failures += 1;
            },
        )?;
        write_file(&self.output, &[sweep.to_string().as_bytes()])?;
        let (problems, plans) = (sweep.problems(), sweep.plans());
        let record = json!({ "summary": "sweep", "problems": problems, "plans": plans });
        context.console.result(&record, format_args!("{plans} plans of {problems} problems"))?;
        fail_if_any(failures)
    }
}

/// Fit the cost model's constants to sweeps; it needs no GPU
#[derive(Args)]
#[command(after_help = "\
Example:
  ferrotile bench fit benches/sweeps/*.jsonl --output host/src/ops/dispatch/fitted.rs")]
pub struct Fit {
    /// What `bench sweep` wrote
    #[arg(value_name = "FILE.jsonl", required = true)]
    sweeps: Vec<PathBuf>,
    /// Where to write the constants, as the Rust source that dispatch is built with
    #[arg(short, long, value_name = "FILE.rs")]
    output: Option<PathBuf>,
}

impl Fit {
    pub fn run(self, context: &Context) -> Result {
        check_outputs(&[self.output.as_deref()])?;
        if self.output.as_ref().is_some_and(|path| path.extension().is_none_or(|end| end != "rs")) {
            return Err(Failure::Usage("the constants are Rust source: name a .rs file".into()));
        }
        let sweeps = self.sweeps.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?;
        let (fit, console) = (ferrotile_bench::Fit::of(&sweeps)?, context.console);
        if fit.unknown_plans > 0 {
            notice(format_args!("note: this build lacks {} of the plans", fit.unknown_plans));
        }
        console
            .text(format_args!("time of the favourite over the fastest\n{}", TABLE.heading()))?;
        for score in &fit.scores {
            let cells =
                |of: Ratios| [of.geometric_mean, of.median, of.worst].map(|x| format!("{x:.3}"));
            let names = [score.problems.clone(), score.after.shapes.to_string()];
            let row = [&names[..], &cells(score.before), &cells(score.after)].concat();
            console.result(score, TABLE.row(&row))?;
        }
        if let Some(path) = &self.output {
            write_file(path, &[fit.source().as_bytes()])?;
        }
        let record = json!({ "summary": "fit", "constants": fit.constants() });
        console.result(&record, format_args!("{} constants fitted", fit.constants()))
    }
}

fn read(path: &Path) -> Result<ferrotile_bench::Sweep> {
    let mut text = String::new();
    let bytes =
        File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text));
    if bytes.map_err(|error| Failure::file(path, error))? as u64 > MAX_BYTES {
        return Err(Failure::file(path, format!("a sweep has at most {} MiB", MAX_BYTES >> 20)));
    }
    text.trim_start_matches('\u{feff}').parse().map_err(|error| Failure::file(path, error))
}
