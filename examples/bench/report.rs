//! The figures, as a table and as a chart.

use std::{
    fmt::{self, Write as _},
    time::Instant,
};

#[derive(Clone, Copy)]
pub enum Figure {
    Measured(f64),
    /// It had yet to finish.
    Over(f64),
}

impl From<f64> for Figure {
    fn from(value: f64) -> Self {
        Self::Measured(value)
    }
}

impl Figure {
    fn value(self) -> f64 {
        let (Self::Measured(value) | Self::Over(value)) = self;
        value
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.value();
        let decimals = if value.fract() == 0.0 { 0 } else { usize::from(value < 100.0) + usize::from(value < 1.0) };
        write!(f, "{}{value:.decimals$}", if matches!(self, Self::Over(_)) { "over " } else { "" })
    }
}

#[derive(Default)]
pub struct Report(Vec<(String, &'static str, Figure)>);

impl Report {
    /// Where a subject gets several figures for one measure, their median counts.
    pub fn add(&mut self, measure: &str, subject: &'static str, figure: impl Into<Figure>) {
        let figure = figure.into();
        println!("{measure}: {subject}: {figure}");
        self.0.push((measure.to_owned(), subject, figure));
    }

    fn row(&self, wanted: &str) -> impl Iterator<Item = (&'static str, Figure)> {
        let row = self.0.iter().filter(move |(measure, ..)| measure == wanted);
        distinct(row.clone().map(|(_, subject, _)| *subject)).into_iter().map(move |wanted| {
            let mut figures: Vec<_> =
                row.clone().filter(|(_, subject, _)| *subject == wanted).map(|cell| cell.2).collect();
            figures.sort_by(|a, b| a.value().total_cmp(&b.value()));
            (wanted, figures[figures.len() / 2])
        })
    }

    pub fn table(&self) -> String {
        let subjects = distinct(self.0.iter().map(|(_, subject, _)| *subject));
        let mut table = format!("| Measure | {} |\n|---|{}\n", subjects.join(" | "), "--:|".repeat(subjects.len()));
        for measure in distinct(self.0.iter().map(|(measure, ..)| measure.as_str())) {
            let cell = |wanted: &&str| self.row(measure).find(|(subject, _)| subject == wanted);
            let cells = subjects.iter().map(|subject| cell(subject).map(|(_, figure)| figure.to_string()));
            let cells: Vec<_> = cells.map(Option::unwrap_or_default).collect();
            writeln!(table, "| {measure} | {} |", cells.join(" | ")).unwrap();
        }
        table
    }

    /// An SVG with a group of bars for each measure, each to its own linear scale.
    pub fn chart(&self, measures: &[&str]) -> String {
        let (mut shapes, mut y) = (String::new(), 0);
        for measure in measures {
            let Some(longest) = self.row(measure).map(|(_, figure)| figure.value()).reduce(f64::max) else { continue };
            y += 32;
            writeln!(shapes, r#"<text x="16" y="{y}" font-weight="bold">{measure}</text>"#).unwrap();
            for (subject, figure) in self.row(measure) {
                y += 20;
                let (width, top) = (figure.value() / longest * 440.0, y - 12);
                let (end, fill) = (width + 186.0, if subject == "restamp" { "#0969da" } else { "#afb8c1" });
                writeln!(shapes, r#"<text x="172" y="{y}" text-anchor="end">{subject}</text>"#).unwrap();
                writeln!(shapes, r#"<rect x="180" y="{top}" width="{width:.1}" height="15" fill="{fill}"/>"#).unwrap();
                writeln!(shapes, r#"<text x="{end:.0}" y="{y}">{figure}</text>"#).unwrap();
            }
        }
        let frame = format!(r#"width="700" height="{}" font-family="sans-serif" font-size="13""#, y + 20);
        let paper = r#"<rect width="100%" height="100%" fill="white"/>"#;
        format!("<svg xmlns=\"http://www.w3.org/2000/svg\" {frame}>\n{paper}\n{shapes}</svg>\n")
    }
}

fn distinct<'a>(words: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = std::collections::HashSet::new();
    words.filter(|word| seen.insert(*word)).collect()
}

pub fn seconds(act: impl FnOnce()) -> f64 {
    let started = Instant::now();
    act();
    started.elapsed().as_secs_f64()
}

pub fn quantile(values: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    *values.iter().enumerate().find(|(rank, _)| (rank + 1) as f64 >= share * values.len() as f64).unwrap().1
}
