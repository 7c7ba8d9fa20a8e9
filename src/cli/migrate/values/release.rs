//! One install of some software, and the layers of values that it is given.

use serde_json::{Map, Value};

use super::parameter;
use crate::{
    cli::manifests::{Booleans, Document, Input, Mistake, Position},
    model::{json::Lenient, text::quote},
};

/// As far as the file tells.
#[derive(Clone)]
pub struct Release {
    pub position: Position,
    /// All that tells which chart it is: its name, path or URL.
    pub chart: String,
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub values: Value,
    /// Each names something that may change the values, and is not in them.
    pub notes: Vec<String>,
}

impl Release {
    pub fn at(document: &Document) -> Self {
        let (position, values) = (document.start(), Map::new().into());
        Self { position, chart: String::new(), name: None, namespace: None, values, notes: Vec::new() }
    }

    /// The paths are those in `object` at which each of the three may be.
    pub fn named(self, object: &Value, chart: &[&str], name: &[&str], namespace: &[&str]) -> Self {
        let chart = chart.iter().filter_map(|path| object.text(path)).collect::<Vec<_>>().join(" ");
        Self { chart, name: first_text(object, name), namespace: first_text(object, namespace), ..self }
    }

    pub fn has_values(&self) -> bool {
        self.values.as_object().is_some_and(|members| !members.is_empty())
    }

    /// Lays a map, or the YAML text of one, over the values so far. `origin` says where it is from.
    pub fn add(&mut self, values: &Value, origin: &str) -> Result<(), Mistake> {
        match values {
            Value::Null => {}
            Value::Object(_) => overlay(&mut self.values, values),
            Value::String(text) => self.add_input(&Input { name: origin.to_owned(), text: text.clone() })?,
            _ => self.lacks(origin, "they are not a map"),
        }
        Ok(())
    }

    pub fn add_input(&mut self, input: &Input) -> Result<(), Mistake> {
        let documents = (input.documents(Booleans::AsHelmReadsThem))
            .map_err(|why| Mistake { position: self.position.clone(), message: format!("in {why}") })?;
        if documents.is_empty() && !sets_nothing(&input.text) {
            self.lacks(&input.name, "they are not a map; if they are encrypted, decrypt them first");
        }
        documents.iter().for_each(|document| overlay(&mut self.values, &document.value));
        Ok(())
    }

    pub fn set(&mut self, path: &str, value: Value) {
        match parameter::slot(&mut self.values, path) {
            Some(slot) => *slot = value,
            None => {
                self.notes.push(format!("the parameter {} was not carried over: it is not a valid path", quote(path)))
            }
        }
    }

    pub fn lacks(&mut self, origin: &str, advice: &str) {
        self.notes.push(format!("the values in {origin} were not read; {advice}"));
    }

    pub fn lacks_files<'a>(&mut self, files: impl IntoIterator<Item = &'a Value>) {
        for file in files.into_iter().filter_map(Value::as_str) {
            self.lacks(&quote(file), "convert that file too");
        }
    }

    /// A chart in a directory is often a wrapper around the published one, with the settings in its own values.
    pub fn lacks_own_values(&mut self, directory: &str) {
        self.lacks(&format!("the chart {}", quote(directory)), "if it is your own, convert its values.yaml too");
    }

    /// For those of `fields` that `object` has.
    pub fn leaves_out(&mut self, object: &Value, fields: &[&str]) {
        let is_given = |value: &Value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty());
        let given = fields.iter().filter(|field| is_given(object.at(field)));
        self.notes.extend(given.map(|field| format!("{field} was not carried over")));
    }
}

/// Whether it has only comments and empty documents, which is also how `helm get values` says that there are none.
pub fn sets_nothing(text: &str) -> bool {
    let mut lines = text.split(['\n', '\r']).map(|line| line.split('#').next().unwrap_or_default().trim());
    lines.all(|line| matches!(line, "" | "---" | "..." | "null" | "~" | "{}" | "USER-SUPPLIED VALUES:"))
}

/// As Helm merges. Unlike a merge patch it keeps a null, which takes a default of the chart away.
pub fn overlay(base: &mut Value, over: &Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            over.iter().for_each(|(key, value)| overlay(base.entry(key).or_insert(Value::Null), value));
        }
        (base, _) => base.clone_from(over),
    }
}

/// The text at the first of `paths` that has any.
pub fn first_text(object: &Value, paths: &[&str]) -> Option<String> {
    paths.iter().find_map(|path| object.text(path).filter(|text| !text.is_empty())).map(str::to_owned)
}
