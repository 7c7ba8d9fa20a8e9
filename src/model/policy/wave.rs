//! Wave's annotations. All are read from the workload, never from its template.

use serde_json::Value;

use super::{
    Declared, Dialect,
    interest::{Rule, Scope},
    pattern::Selector,
};
use crate::model::{
    json::Lenient,
    source::{SourceKind, SourceRef},
};

pub const OPT_IN: &str = "wave.pusher.com/update-on-config-change";
pub const EXTRAS: [(&str, SourceKind); 2] = [
    ("wave.pusher.com/extra-configmaps", SourceKind::ConfigMap),
    ("wave.pusher.com/extra-secrets", SourceKind::Secret),
];

pub fn read(object: &Value, namespace: &str, dialect: &Dialect, declared: &mut Declared) {
    if object.annotation(OPT_IN) != Some("true") {
        return;
    }
    declared.interest.rules.push(Rule { by: OPT_IN, scope: Scope::Consumed });
    for (by, kind) in EXTRAS {
        let extra = |item: &str| {
            let source = match item.split_once('/') {
                None => SourceRef::new(kind, item),
                Some((home, name)) if home == namespace => SourceRef::new(kind, name),
                Some((other, name)) if dialect.cross_namespace => SourceRef::foreign(kind, other, name),
                Some(_) => return Err("a source in another namespace needs --cross-namespace-sources"),
            };
            source.map(Selector::name).ok_or("write it as NAME or NAMESPACE/NAME")
        };
        let extras = declared.selectors(by, super::comma_list(object.annotation(by)), extra);
        declared
            .interest
            .rules
            .extend(extras.into_iter().map(|selector| Rule { by, scope: Scope::Listed(selector.into()) }));
    }
}
