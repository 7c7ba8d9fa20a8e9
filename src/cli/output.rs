//! Printing, by kubectl's habits.

use std::io::{IsTerminal as _, Write as _};

use jiff::Timestamp;
use serde::Serialize;

use crate::model::{policy::value, report::State};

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

/// A script has nobody to ask, and has said what it wants.
pub fn is_confirmed(question: &str) -> std::io::Result<bool> {
    let input = std::io::stdin();
    if !input.is_terminal() {
        return Ok(true);
    }
    eprint!("{question} [y/N] ");
    Ok(input.lines().next().transpose()?.is_some_and(|answer| value::boolean(&answer) == Ok(true)))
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

#[derive(Clone, Copy, Debug)]
pub enum Colour {
    Bold = 1,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

impl Colour {
    /// On a terminal, and unless `NO_COLOR` is set.
    pub fn paint(self, line: &str) -> String {
        let is_wanted =
            std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        if is_wanted { format!("\x1b[{}m{line}\x1b[0m", self as u8) } else { line.to_owned() }
    }
}

/// Colours a line by the state that it is about.
pub fn paint(line: &str, state: State) -> String {
    match state {
        State::Current => line.to_owned(),
        State::Blocked | State::Failed | State::Failing | State::Stuck | State::Stale => Colour::Red.paint(line),
        _ => Colour::Yellow.paint(line),
    }
}

/// Lines on a terminal's standard error, which each update overwrites and the end wipes.
#[derive(Default)]
pub struct Progress {
    shown: String,
    /// What was last printed for good, where there is no terminal.
    logged: Vec<String>,
}

impl Progress {
    pub fn show(&mut self, text: &str) {
        // With wrapping off for the moment, a long line still takes one row.
        if self.shown != text && std::io::stderr().is_terminal() {
            eprint!("\r{}\x1b[J\x1b[?7l{text}\x1b[?7h", "\x1b[A".repeat(self.shown.matches('\n').count()));
            text.clone_into(&mut self.shown);
        }
    }

    /// The same for a drawing that is worth having in a pipeline's log too, each time that it changes.
    pub fn draw(&mut self, lines: Vec<String>) {
        self.show(&lines.join("\n"));
        if !std::io::stderr().is_terminal() && self.logged != lines {
            lines.iter().for_each(|line| eprintln!("{line}"));
            self.logged = lines;
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.show("");
    }
}

/// A label in the margin of each run of lines that share one.
pub fn print_labelled(lines: Vec<(&str, String)>) -> std::io::Result<()> {
    let mut previous = "";
    lines.into_iter().try_for_each(|(label, text)| {
        let heading =
            if std::mem::replace(&mut previous, label) == label { String::new() } else { format!("{label}:") };
        print(format!("{heading:<14}{text}"))
    })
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
