//! Printing, by kubectl's habits.

use std::io::{IsTerminal as _, Write as _};

use jiff::Timestamp;
use serde::Serialize;

use crate::model::report::State;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    pub fn render(self, value: &impl Serialize) -> anyhow::Result<String> {
        Ok(match self {
            Self::Json => serde_json::to_string_pretty(value)?,
            Self::Yaml => serde_saphyr::to_string(value)?.trim_end().to_owned(),
        })
    }
}

/// Unlike `println!`, it does not panic when the reader has gone, as `head` does.
pub fn print(text: impl AsRef<str>) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{}", text.as_ref())
}

/// Columns three spaces apart, with no rules.
pub fn table(rows: &[Vec<String>]) -> Vec<String> {
    let width = |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max();
    let widths: Vec<_> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("   ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// Colours a line by the state that it is about, on a terminal and unless `NO_COLOR` is set.
pub fn paint(line: &str, state: State) -> String {
    let is_wanted =
        std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    match state {
        State::Current => line.to_owned(),
        _ if !is_wanted => line.to_owned(),
        State::Blocked | State::Failed => format!("\x1b[31m{line}\x1b[0m"),
        _ => format!("\x1b[33m{line}\x1b[0m"),
    }
}

/// `42s ago`, `3h ago` or `in 5m`.
pub fn relative(time: Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(time).as_secs();
    let amount = match seconds.abs() {
        s @ ..120 => format!("{s}s"),
        s @ ..7200 => format!("{}m", s / 60),
        s @ ..172_800 => format!("{}h", s / 3600),
        s => format!("{}d", s / 86_400),
    };
    if seconds < 0 { format!("in {amount}") } else { format!("{amount} ago") }
}
