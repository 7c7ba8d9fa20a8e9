//! Reading objects of any shape: whatever is absent, null or of another type reads as empty.

use jiff::Timestamp;
use serde_json::Value;

/// The most that one object, or one review, may take by [`parsed_size`].
pub const MAX_PARSED_BYTES: usize = 64 << 20;

/// Whether it would take more than [`MAX_PARSED_BYTES`]. No short text can.
pub fn has_too_many_fields(json: &str) -> bool {
    json.len() > MAX_PARSED_BYTES / 512 && parsed_size(json.as_bytes()) > MAX_PARSED_BYTES
}

/// About what a JSON text takes once it is parsed, and copied once for a comparison. Each map that has
/// a member is a B-tree node, so a text of small maps grows a hundredfold.
pub fn parsed_size(json: &[u8]) -> usize {
    let (mut bytes, mut size, mut in_string) = (json.iter().peekable(), json.len(), false);
    while let Some(byte) = bytes.next() {
        match (in_string, byte) {
            (_, b'"') => in_string = !in_string,
            (true, b'\\') => drop(bytes.next()),
            (false, b'{') if bytes.peek() != Some(&&b'}') => size += 700,
            (false, b'[') => size += 130,
            (false, b',') => size += 80,
            _ => {}
        }
    }
    2 * size
}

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

    fn label(&self, key: &str) -> Option<&str> {
        self.at("metadata.labels").get(key)?.as_str()
    }

    fn time(&self, path: &str) -> Option<Timestamp> {
        self.text(path)?.parse().ok()
    }

    fn created(&self) -> Option<Timestamp> {
        self.time("metadata.creationTimestamp")
    }

    /// The resource version as a number, or 0. Within one etcd, a later write has a higher one.
    fn version(&self) -> u64 {
        self.number("metadata.resourceVersion").map_or(0, i64::unsigned_abs)
    }

    /// The entries of `managedFields` that own the field at this path.
    fn managers<'a>(&'a self, path: &[&str]) -> impl Iterator<Item = &'a Value> {
        let owns = |entry: &&Value| {
            path.iter().try_fold(entry.at("fieldsV1"), |fields, name| fields.get(format!("f:{name}"))).is_some()
        };
        self.items("metadata.managedFields").iter().filter(owns)
    }

    /// Its owner reference to the object that controls it.
    fn controller(&self) -> Option<&Value> {
        self.items("metadata.ownerReferences").iter().find(|owner| owner.flag("controller"))
    }

    fn has_controller(&self) -> bool {
        self.controller().is_some()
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
