//! Label selectors.

use std::str::FromStr;

use serde_json::Value;

use crate::model::json::Lenient;

/// A label selector in kubectl's syntax. It also takes Reloader's `key:value` and `key:*`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabelSelector(pub Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requirement {
    pub key: String,
    /// Empty for any value.
    pub values: Vec<String>,
    pub negated: bool,
}

impl LabelSelector {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, object: &Value) -> bool {
        self.0.iter().all(|Requirement { key, values, negated }| {
            let label = object.label(key);
            label.is_some_and(|label| values.is_empty() || values.iter().any(|value| value == label)) != *negated
        })
    }
}

impl FromStr for LabelSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut in_set = false;
        let terms = text.trim().trim_matches('"').split(move |c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        let parse = |term| {
            requirement(term)
                .ok_or_else(|| format!("cannot read {term:?}; use key, !key, key=value, key!=value or key in (a,b)"))
        };
        terms.map(str::trim).filter(|term| !term.is_empty()).map(parse).collect::<Result<_, _>>().map(Self)
    }
}

fn requirement(term: &str) -> Option<Requirement> {
    let (key, values, negated) = if let Some((head, set)) = term.split_once('(') {
        let (key, operator) = head.trim().split_once(' ')?;
        let negated = ["in", "notin"].iter().position(|known| *known == operator.trim())? == 1;
        (key, set.strip_suffix(')')?.split(',').collect(), negated)
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, vec![value], true)
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once(['=', ':'])) {
        (key, if value.trim() == "*" { vec![] } else { vec![value] }, false)
    } else {
        (term.trim_start_matches('!'), vec![], term.starts_with('!'))
    };
    let (key, values): (_, Vec<_>) = (key.trim().to_owned(), values.iter().map(|v| v.trim().to_owned()).collect());

    (!key.is_empty() && is_label_text(&key) && values.iter().all(|value| is_label_text(value))).then_some(Requirement {
        key,
        values,
        negated,
    })
}

/// Whether it has only the characters of a label, or of an annotation's key.
pub fn is_label_text(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
}
