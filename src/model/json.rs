//! Reading objects of any shape: whatever is absent, null or of another type reads as empty.

use jiff::Timestamp;
use serde_json::Value;

/// Paths are member names joined by dots.
pub trait Lenient {
    fn at(&self, path: &str) -> &Value;

    fn text(&self, path: &str) -> Option<&str> {
        self.at(path).as_str()
    }

    /// Argo Rollouts keeps its generations as strings, so those count too.
    fn number(&self, path: &str) -> Option<i64> {
        let value = self.at(path);
        value.as_i64().or_else(|| value.as_str()?.parse().ok())
    }

    fn flag(&self, path: &str) -> bool {
        self.at(path).as_bool() == Some(true)
    }

    fn items(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.at("metadata.annotations").get(key)?.as_str()
    }

    fn created(&self) -> Option<Timestamp> {
        self.text("metadata.creationTimestamp")?.parse().ok()
    }

    fn has_controller(&self) -> bool {
        self.items("metadata.ownerReferences").iter().any(|owner| owner.flag("controller"))
    }

    /// The members of a map of strings.
    fn pairs(&self, path: &str) -> impl Iterator<Item = (&str, &str)> {
        let members = self.at(path).as_object().into_iter().flatten();
        members.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))
    }
}

impl Lenient for Value {
    fn at(&self, path: &str) -> &Value {
        path.split('.').try_fold(self, |value, name| value.get(name)).unwrap_or(&Value::Null)
    }
}
