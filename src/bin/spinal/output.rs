//! Tables, JSON, progress and log lines.

use std::fmt::Write as _;
use std::io::Write as _;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use spinal::Distribution;

use crate::{Failure, Result};

/// Where a subcommand's result goes.
#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints the JSON if that was asked for, and else the text.
    pub fn print(self, json: &Value, text: impl FnOnce() -> String) -> Result {
        let text = if self.json { format!("{json:#}") } else { text() };
        match writeln!(std::io::stdout(), "{}", text.trim_end()) {
            // A reader such as `head` may stop early.
            Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => {
                Err(Failure::input(format!("cannot print: {cause}")))
            }
            _ => Ok(()),
        }
    }
}

/// Text from a file, with nothing in it that a terminal would obey.
pub fn plain(text: &str) -> String {
    let is_command = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if is_command(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Rows of cells, in columns that line up. A column of figures lines up on the right.
#[derive(Default)]
pub struct Table(Vec<Vec<String>>);

impl Table {
    pub fn row<T: AsRef<str>>(&mut self, cells: impl IntoIterator<Item = T>) -> &mut Self {
        self.0.push(cells.into_iter().map(|cell| plain(cell.as_ref())).collect());
        self
    }

    pub fn render(&self) -> String {
        let column = |index: usize| self.0.iter().filter_map(move |row| row.get(index));
        let style = |index: usize| {
            let is_figure = |cell: &String| cell.starts_with(|c: char| c.is_ascii_digit() || "+-".contains(c));
            let width = column(index).map(|cell| cell.chars().count()).max().unwrap_or(0);
            (width, column(index).count() > 1 && column(index).skip(1).all(|cell| is_figure(cell) && cell.len() < 16))
        };
        let styles: Vec<_> = (0..self.0.iter().map(Vec::len).max().unwrap_or(0)).map(style).collect();
        let mut text = String::new();
        for row in &self.0 {
            let pad = |(cell, &(width, is_right)): (&String, &(usize, bool))| {
                let padding = " ".repeat(width - cell.chars().count());
                if is_right { padding + cell } else { cell.clone() + &padding }
            };
            let _ = writeln!(text, "{}", row.iter().zip(&styles).map(pad).collect::<Vec<_>>().join("  ").trim_end());
        }
        text
    }
}

pub fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

/// A time with three or four digits, in the unit that suits it.
pub fn show(time: Duration) -> String {
    let (unit, scale) = [("s", 1e9), ("ms", 1e6), ("µs", 1e3)]
        .into_iter()
        .find(|unit| time.as_nanos() as f64 >= unit.1)
        .unwrap_or(("ns", 1.0));
    let value = time.as_nanos() as f64 / scale;
    format!(
        "{value:.*} {unit}",
        if scale == 1.0 || value >= 100.0 {
            0
        } else if value >= 10.0 {
            1
        } else {
            2
        }
    )
}

pub fn distribution_json(times: &Distribution) -> Value {
    json!({
        "count": times.count,
        "mean_us": microseconds(times.mean),
        "p50_us": microseconds(times.p50),
        "p90_us": microseconds(times.p90),
        "p99_us": microseconds(times.p99),
        "p999_us": microseconds(times.p999),
        "max_us": microseconds(times.max),
    })
}

/// A bar on a terminal, and nothing anywhere else.
pub fn progress(length: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{bar:30} {percent:>3}%  {msg}").unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(length).with_style(style).with_finish(indicatif::ProgressFinish::AndClear)
}

/// Likewise, for work whose length is not known.
pub fn spinner(what: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(what).with_finish(indicatif::ProgressFinish::AndClear);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(100));
    }
    spinner
}

pub fn complain(label: &str, text: &str) {
    // There is nowhere left to report that this failed.
    let _ = writeln!(std::io::stderr(), "{label}: {text}");
}

pub fn log_to_stderr() {
    struct Stderr;
    impl log::Log for Stderr {
        fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
            metadata.target().starts_with("spinal")
        }

        fn log(&self, record: &log::Record<'_>) {
            if self.enabled(record.metadata()) {
                let label = match record.level() {
                    log::Level::Error => "fault",
                    log::Level::Warn => "warning",
                    _ => "note",
                };
                complain(label, &plain(&record.args().to_string()));
            }
        }

        fn flush(&self) {}
    }
    if log::set_logger(&Stderr).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
}
