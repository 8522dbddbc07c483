//! Results go to stdout, as text or JSON Lines; notices and progress go to stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use log::{Level, LevelFilter, Log, Metadata, Record};
use serde::Serialize;

use crate::failure::{Failure, Result};

/// The bars on show, which draw nothing unless stderr is a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

#[derive(Clone, Copy)]
pub struct Console {
    pub json: bool,
}

impl Console {
    /// Prints one result: `record` for programs, or `text` for people.
    pub fn result(self, record: &impl Serialize, text: impl Display) -> Result {
        self.record(record)?;
        self.text(text)
    }

    /// Prints what only programs read.
    pub fn record(self, record: &impl Serialize) -> Result {
        if !self.json {
            return Ok(());
        }
        print(&serde_json::to_string(record).map_err(|error| Failure::Failed(error.to_string()))?)
    }

    /// Prints what only people read.
    pub fn text(self, text: impl Display) -> Result {
        if self.json { Ok(()) } else { print(&text) }
    }
}

pub fn print(line: &dyn Display) -> Result {
    let written = BARS.suspend(|| writeln!(io::stdout().lock(), "{line}"));
    written.map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::OutputClosed,
        _ => Failure::Failed(format!("cannot write the output: {error}")),
    })
}

pub fn notice(text: impl Display) {
    // There is nowhere left to report a failure to write to stderr.
    let _ = BARS.suspend(|| writeln!(io::stderr().lock(), "{text}"));
}

/// A bar that clears itself when dropped. `counter` is the template of what follows it.
pub fn progress_bar(label: String, counter: &str) -> ProgressBar {
    let template = format!("{{msg}} [{{bar:30}}] {counter}");
    let style = ProgressStyle::with_template(&template).expect("the template is valid");
    let bar = ProgressBar::new(1).with_style(style.progress_chars("=> "));
    BARS.add(bar.with_message(label).with_finish(ProgressFinish::AndClear))
}

/// Shows the library's log as notices.
pub fn show_log() {
    struct Notices;

    impl Log for Notices {
        fn enabled(&self, metadata: &Metadata<'_>) -> bool {
            metadata.target().starts_with("ferrotile")
        }

        fn log(&self, record: &Record<'_>) {
            if self.enabled(record.metadata()) {
                let kind = if record.level() <= Level::Warn { "warning" } else { "note" };
                notice(format_args!("{kind}: {}", record.args()));
            }
        }

        fn flush(&self) {}
    }

    if log::set_logger(&Notices).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}
