//! Wave's annotations. All are read from the workload, never from its template.

use serde_json::Value;

use super::{
    declared::{Declared, comma_list},
    dialect::{Dialect, WAVE_EXTRAS, WAVE_OPT_IN},
    interest::{Rule, Selection},
    pattern::Selector,
};
use crate::model::{json::Lenient, source::SourceRef};

pub fn read(object: &Value, namespace: &str, dialect: &Dialect, declared: &mut Declared) {
    if object.annotation(WAVE_OPT_IN) != Some("true") {
        return;
    }
    declared.interest.rules.push(Rule { by: WAVE_OPT_IN, selection: Selection::Consumed });
    for (by, kind) in WAVE_EXTRAS {
        let extra = |item: &str, _: &mut _| {
            let source = match item.split_once('/') {
                None => SourceRef::new(kind, item),
                Some((home, name)) if home == namespace => SourceRef::new(kind, name),
                Some((other, name)) if dialect.cross_namespace => SourceRef::foreign(kind, other, name),
                Some(_) => return Err("a source in another namespace needs --cross-namespace-sources"),
            };
            source.map(Selector::name).ok_or("write it as NAME or NAMESPACE/NAME")
        };
        let extras = declared.selectors(by, comma_list(object.annotation(by)), extra);
        declared
            .interest
            .rules
            .extend(extras.into_iter().map(|selector| Rule { by, selection: Selection::Listed(selector.into()) }));
    }
}
