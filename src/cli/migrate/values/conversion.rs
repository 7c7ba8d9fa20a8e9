//! The books of a conversion: each of Reloader's values is taken out as it is dealt with, and the rest are named.

use serde_json::{Value, json};

use super::{
    release::overlay,
    shape::{self, Shaped},
};
use crate::model::json::Lenient;

/// Paths are keys joined by dots. No note repeats a value, since that may be a credential.
pub struct Conversion {
    theirs: Value,
    left: Value,
    ours: Value,
    notes: Vec<String>,
}

impl Conversion {
    pub fn new(theirs: Value, notes: Vec<String>) -> Self {
        Self { left: theirs.clone(), theirs, ours: json!({}), notes }
    }

    pub fn ours(&self) -> &Value {
        &self.ours
    }

    /// Whether the value is written as null, which takes the chart's default away.
    pub fn is_nulled(&self, path: &str) -> bool {
        self.theirs.pointer(&format!("/{}", path.replace('.', "/"))) == Some(&Value::Null)
    }

    /// `None` if it is empty, or of another shape, which gets a note.
    pub fn take<T>(&mut self, path: &str, shape: impl Fn(&Value) -> Shaped<T>) -> Option<T> {
        let value = self.remove(path)?;
        shape(&value).map_err(|expected| self.leave(path, &format!("it is not {expected}"))).ok()
    }

    pub fn switch(&mut self, path: &str) -> Option<bool> {
        if self.left.text(path).is_some() && shape::boolean(self.left.at(path)) == Ok(false) {
            self.note(format!("{path} was read as false; it is in quotes, so Reloader's chart may treat it as true"));
        }
        self.take(path, shape::boolean).or_else(|| self.is_nulled(path).then_some(false))
    }

    pub fn is_on(&mut self, path: &str) -> bool {
        self.switch(path) == Some(true)
    }

    /// For a value that means the same under another name.
    pub fn carry<T: Into<Value>>(&mut self, from: &str, to: &str, shape: impl Fn(&Value) -> Shaped<T>) {
        let value = self.take(from, shape);
        self.set(to, value);
    }

    /// What is empty is left to the chart's default.
    pub fn set(&mut self, path: &str, value: impl Into<Value>) {
        let value = value.into();
        if !is_empty(&value) {
            self.put(path, value);
        }
    }

    /// Even a null, which takes a default of the chart away.
    pub fn put(&mut self, path: &str, value: Value) {
        overlay(&mut self.ours, &path.rsplit('.').fold(value, |inner, name| json!({name: inner})));
    }

    /// Takes a value out, and has `verdict` said of it if it is there.
    pub fn dismiss(&mut self, path: &str, verdict: &str) {
        if self.remove(path).is_some() {
            self.note(format!("{path} {verdict}"));
        }
    }

    pub fn leave(&mut self, path: &str, why: &str) {
        self.note(format!("{path} was not carried over: {why}"));
    }

    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    pub fn finish(mut self) -> (Value, Vec<String>) {
        name_leftovers("", &self.left, &self.theirs, &mut self.notes);
        (self.ours, self.notes)
    }

    fn remove(&mut self, path: &str) -> Option<Value> {
        let mut steps = path.split('.');
        let last = steps.next_back()?;
        let map = steps.try_fold(&mut self.left, |outer, name| outer.get_mut(name))?.as_object_mut()?;
        map.remove(last).filter(|value| !is_empty(value))
    }
}

/// `false` and 0 say something.
pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Object(members) => members.values().all(|member| member != "" && is_empty(member)),
        Value::Array(items) => items.is_empty(),
        _ => value.is_null() || value == "",
    }
}

/// A block of which nothing was taken is named as a whole.
fn name_leftovers(path: &str, left: &Value, theirs: &Value, notes: &mut Vec<String>) {
    let is_mixed = left != theirs || matches!(path, "" | "reloader" | "reloader.deployment");
    let Some(members) = left.as_object().filter(|_| is_mixed) else {
        return notes.extend((!is_empty(left)).then(|| format!("{path} was not carried over")));
    };
    for (name, inner) in members {
        let path = if path.is_empty() { name.clone() } else { format!("{path}.{}", name.escape_debug()) };
        name_leftovers(&path, inner, theirs.get(name).unwrap_or(&Value::Null), notes);
    }
}
