//! Results on standard output, and progress on a terminal.

use std::fmt::Display;
use std::io::{Write, stdout};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::Options;

impl Options {
    /// Prints a result, for people or as JSON.
    pub(crate) fn report(&self, text: impl Display, json: serde_json::Value) -> Result<()> {
        let line: &dyn Display = if self.json { &json } else { &text };
        writeln!(stdout(), "{line}").context("cannot write to standard output")
    }
}

/// A bar over `total` steps, or a count of them if there is no end. Only a terminal shows it.
pub(crate) fn progress(total: Option<u64>, unit: &str) -> Result<ProgressBar> {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), format!("{{wide_bar}} {{pos}}/{{len}} {unit}")),
        None => (ProgressBar::no_length(), format!("{{spinner}} {{pos}} {unit}")),
    };
    styled(bar, &template)
}

/// A bar over `total` bytes, with their rate. Only a terminal shows it.
pub(crate) fn byte_progress(total: u64) -> Result<ProgressBar> {
    styled(ProgressBar::new(total), "{wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left")
}

fn styled(bar: ProgressBar, template: &str) -> Result<ProgressBar> {
    Ok(bar
        .with_style(ProgressStyle::with_template(template)?)
        .with_finish(ProgressFinish::AndClear))
}

/// Times a run of a set length, and shows its progress.
pub(crate) struct Timer {
    started: Instant,
    length: Duration,
    progress: ProgressBar,
}

impl Timer {
    pub(crate) fn start(length: Duration) -> Result<Self> {
        let progress = progress(Some(length.as_secs_f64().ceil() as u64), "s")?;
        Ok(Self { started: Instant::now(), length, progress })
    }

    pub(crate) fn is_running(&self, now: Instant) -> bool {
        let elapsed = now - self.started;
        if elapsed.as_secs() != self.progress.position() {
            self.progress.set_position(elapsed.as_secs());
        }
        elapsed < self.length
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }
}
