//! Two states of a source as a unified diff, with one file for each key.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use similar::TextDiff;

use crate::{
    cli::output::Colour,
    model::{
        json::Lenient,
        source::{KeySet, SourceKind, SourceRef},
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Content<'a> {
    Text(&'a str),
    /// Never shown: a Secret's value, or binary data.
    Encoded(&'a str),
}

/// Each state comes with the words for it. `None` is a source that does not exist.
pub fn of(
    source: &SourceRef,
    keys: &KeySet,
    (then, whose): (Option<&Value>, &str),
    (later, when): (Option<&Value>, &str),
) -> Vec<String> {
    let [before, after] = [then, later].map(|object| contents(source.kind, object.unwrap_or(&Value::Null)));
    let mut lines = Vec::new();
    for key in before.keys().chain(after.keys()).filter(|key| keys.contains(key)).collect::<BTreeSet<_>>() {
        let [old, new] = [&before, &after].map(|contents| contents.get(key).copied());
        if old == new {
            continue;
        }
        let absent = |content: Option<Content>| if content.is_none() { ", absent" } else { "" };
        lines.push(Colour::Bold.paint(&format!("--- {source}/{key}\t{whose}{}", absent(old))));
        lines.push(Colour::Bold.paint(&format!("+++ {source}/{key}\t{when}{}", absent(new))));
        match [old, new].map(|content| content.unwrap_or(Content::Text(""))) {
            [Content::Text(old), Content::Text(new)] => lines.extend(hunks(old, new)),
            _ if source.kind == SourceKind::Secret => lines.push("The values of a Secret are not shown".to_owned()),
            _ => lines.push("Binary data differs".to_owned()),
        }
    }
    lines
}

fn contents(kind: SourceKind, object: &Value) -> BTreeMap<&str, Content<'_>> {
    let data = if kind == SourceKind::Secret { Content::Encoded } else { Content::Text };
    let binary = object.pairs("binaryData").map(|(key, value)| (key, Content::Encoded(value)));
    object.pairs("data").map(|(key, value)| (key, data(value))).chain(binary).collect()
}

fn hunks(old: &str, new: &str) -> Vec<String> {
    let diff = TextDiff::configure().timeout(std::time::Duration::from_secs(5)).diff_lines(old, new);
    // Most values are one line with no newline, which is worth a word only where it changes.
    let differ_at_the_end = !old.is_empty() && !new.is_empty() && old.ends_with('\n') != new.ends_with('\n');
    let paint = |line: &str| match line.chars().next() {
        Some('-') => Colour::Red.paint(&visible(line)),
        Some('+') => Colour::Green.paint(&visible(line)),
        Some('@') => Colour::Cyan.paint(line),
        _ => visible(line),
    };
    diff.unified_diff().missing_newline_hint(differ_at_the_end).to_string().split_terminator('\n').map(paint).collect()
}

/// A value must not be able to hide a line from its approver, as an escape sequence or a carriage return would.
fn visible(line: &str) -> String {
    let show = |c: char| if c.is_control() && c != '\t' { c.escape_default().collect() } else { c.to_string() };
    line.chars().map(show).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn diff(source: &str, keys: &KeySet, then: &Value, today: &Value) -> String {
        let plain = |line: String| {
            line.replace("\x1b[0m", "")
                .rsplit_once('\x1b')
                .map_or(line.clone(), |(_, rest)| rest.split_once('m').unwrap().1.to_owned())
        };
        of(&source.parse().unwrap(), keys, (Some(then), "in pod a"), (Some(today), "today"))
            .into_iter()
            .map(plain)
            .collect::<Vec<_>>()
            .join("\n")
    }

    #[test]
    fn each_followed_key_that_differs_is_a_file() {
        let then = json!({"data": {"app.ini": "a=1\nb=Grüße\nc=3\n", "gone": "x", "same": "s", "unread": "1"}, "binaryData": {"logo": "AA=="}});
        let today = json!({"data": {"app.ini": "a=1\nb=2\x1b[8m\r\nc=3\n", "same": "s", "unread": "2"}, "binaryData": {"logo": "AQ=="}});
        let expected = "\
--- configmap/app/app.ini\tin pod a
+++ configmap/app/app.ini\ttoday
@@ -1,3 +1,3 @@
 a=1
-b=Grüße
+b=2\\u{1b}[8m\\r
 c=3
--- configmap/app/gone\tin pod a
+++ configmap/app/gone\ttoday, absent
@@ -1 +0,0 @@
-x
--- configmap/app/logo\tin pod a
+++ configmap/app/logo\ttoday
Binary data differs";
        assert_eq!(diff("configmap/app", &KeySet::ALL.without(&KeySet::one("unread")), &then, &today), expected);
    }

    #[test]
    fn a_secret_shows_its_keys_alone() {
        let shown = diff(
            "secret/db",
            &KeySet::ALL,
            &json!({"data": {"old": "b2xk", "pw": "b25l"}}),
            &json!({"data": {"new": "bmV3", "pw": "dHdv"}}),
        );
        assert!(["old", "new", "pw"].iter().all(|key| shown.contains(&format!("secret/db/{key}"))), "{shown}");
        assert!(["b2xk", "b25l", "bmV3", "dHdv", "one", "two"].iter().all(|value| !shown.contains(value)), "{shown}");
    }
}
