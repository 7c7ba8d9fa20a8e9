//! Reading an object's annotations in all dialects at once.

use serde_json::Value;

use super::{
    declared::Declared,
    dialect::Dialect,
    interest::{Rule, Selection},
    native, reloader, wave,
};
use crate::model::{
    annotation::{PREFIX, RERUN},
    source::Visibility,
    workload::Kind,
};

pub fn declared(kind: &Kind, namespace: &str, object: &Value, dialect: &Dialect) -> Declared {
    let mut declared = native::read(kind, object);
    reloader::read(kind, object, dialect, &mut declared);
    if kind.is_batch() {
        keep_only_if_rerun(&mut declared);
    } else {
        wave::read(object, namespace, dialect, &mut declared);
    }
    declared.interest.rules.shrink_to_fit();
    declared
}

/// The next scheduled run reads new config anyway, so a Job is started only for those who ask.
fn keep_only_if_rerun(declared: &mut Declared) {
    let rules = &mut declared.interest.rules;
    let asks_reloader = rules.iter().any(|rule| !rule.by.starts_with(PREFIX));
    if !declared.rerun.unwrap_or(asks_reloader) {
        rules.clear();
    } else if rules.is_empty() {
        rules.push(Rule { by: RERUN, selection: Selection::Consumed });
    }
}

/// What a source's annotations say, in any dialect.
pub fn visibility<'a>(dialect: &Dialect, annotation: impl Fn(&str) -> Option<&'a str>) -> Visibility {
    if native::hides(&annotation) { Visibility::Hidden } else { reloader::visibility(&dialect.reloader, annotation) }
}
