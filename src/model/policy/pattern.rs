//! Selecting sources by name, glob or regular expression.

use std::{fmt, sync::Arc};

use super::matcher::{self, Refusal};
use crate::model::source::{KeySet, SourceKind, SourceRef, is_key};

/// In one list.
pub const MAX_ITEMS: usize = 256;
const MAX_PATTERN_BYTES: usize = 512;

/// What one object's patterns have cost so far, those that were refused included. It bounds the time
/// that reading and matching them takes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Budget {
    spent: u32,
}

impl Budget {
    /// Enough for 256 patterns of 50 characters.
    const LIMIT: u32 = 24 * 1024;
    pub const SPENT: &str = "the object's patterns are too many or too complex; use fewer, or exact names";

    /// The pattern that crosses the limit is the last to get through.
    fn admit(&mut self, expression: &Arc<str>) -> Result<(), &'static str> {
        if self.spent >= Self::LIMIT {
            return Err(Self::SPENT);
        }
        let (cost, verdict) = matcher::check(expression);
        self.spent += u32::try_from(cost).unwrap_or(Self::LIMIT);
        verdict.map_err(|refusal| match refusal {
            Refusal::Invalid => "not a valid pattern",
            Refusal::TooComplex => "the pattern is too complex",
        })
    }
}

#[derive(Clone, Debug)]
pub struct Selector {
    name: Name,
    pub keys: KeySet,
}

#[derive(Clone, Debug)]
enum Name {
    Exact(SourceRef),
    Pattern(SourceKind, Arc<str>),
}

impl Selector {
    pub fn name(source: SourceRef) -> Self {
        Self { name: Name::Exact(source), keys: KeySet::ALL }
    }

    /// Searches names with `^expression$`, and puts no group around it.
    pub fn regex(kind: SourceKind, expression: &str, budget: &mut Budget) -> Result<Self, &'static str> {
        if expression.len() > MAX_PATTERN_BYTES {
            return Err("a pattern may have 512 bytes at most");
        }
        let expression = format!("^{expression}$").into();
        budget.admit(&expression)?;
        Ok(Self { name: Name::Pattern(kind, expression), keys: KeySet::ALL })
    }

    /// `KIND/NAME` or `KIND/NAME:KEY`, where the name may hold `*`, `?` and `[a-z]`.
    pub fn glob(item: &str, budget: &mut Budget) -> Result<Self, &'static str> {
        let (kind, rest) = item.split_once('/').ok_or("write it as configmap/NAME or secret/NAME")?;
        let kind = kind.parse()?;
        let (name, keys) = match rest.split_once(':') {
            None => (rest, KeySet::ALL),
            Some((name, key)) if is_key(key) => (name, KeySet::one(key)),
            Some(_) => return Err("a key is made of letters, digits, '-', '_' and '.'"),
        };
        let name = name.to_ascii_lowercase();
        let selector = match SourceRef::new(kind, &name) {
            Some(source) => Self::name(source),
            None => Self::regex(kind, &glob_to_regex(&name).ok_or("not a valid name or glob")?, budget)?,
        };
        Ok(Self { keys, ..selector })
    }

    pub fn exact(&self) -> Option<&SourceRef> {
        match &self.name {
            Name::Exact(source) => Some(source),
            Name::Pattern(..) => None,
        }
    }

    pub fn matches(&self, source: &SourceRef) -> bool {
        match &self.name {
            Name::Exact(exact) => exact == source,
            Name::Pattern(kind, regex) => {
                *kind == source.kind && source.namespace().is_none() && matcher::is_match(regex, source.name())
            }
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Name::Exact(source) => source.fmt(f),
            Name::Pattern(kind, regex) => write!(f, "{}/{regex}", kind.as_str()),
        }
    }
}

fn glob_to_regex(glob: &str) -> Option<String> {
    let mut regex = String::new();
    for c in glob.chars() {
        match c {
            '*' => regex.push_str(".*"),
            '?' => regex.push('.'),
            '.' => regex.push_str(r"\."),
            '!' | '^' if regex.ends_with('[') => regex.push('^'),
            'a'..='z' | '0'..='9' | '-' | '[' | ']' => regex.push(c),
            _ => return None,
        }
    }
    glob.contains(['*', '?', '[']).then_some(regex)
}
