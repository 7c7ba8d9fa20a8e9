//! What a list of metadata tells of a namespace's sources.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use crate::model::{
    decide::Catalog,
    json::Lenient,
    policy::Scope,
    source::{Source, SourceKind, SourceRef, Visibility},
};

/// The *outline* of each source: its times and its version, and no values.
#[derive(Default)]
pub struct Listing(BTreeMap<SourceRef, Arc<Source>>);

impl Listing {
    pub const EMPTY: Self = Self(BTreeMap::new());

    /// An outline has the keys that field managers own. That is a guess, until a witness bears it out.
    pub fn add(&mut self, scope: &Scope, kind: SourceKind, object: &Value) {
        let Some(name) = object.text("metadata.name").and_then(|name| SourceRef::new(kind, name)) else { return };
        let managers = object.items("metadata.managedFields").iter();
        let owned = managers.flat_map(|it| ["fieldsV1.f:data", "fieldsV1.f:stringData"].map(|path| it.at(path)));
        let keys = owned.filter_map(Value::as_object).flatten().filter_map(|(field, _)| field.strip_prefix("f:"));
        let outline = Source::new(keys.map(|key| (key, &[][..]))).described(scope.visibility(object), object);
        self.0.insert(name, outline.into());
    }

    pub fn outline(&self, source: &SourceRef) -> Option<&Arc<Source>> {
        self.0.get(source)
    }
}

impl Catalog for Listing {
    fn visibility(&self, source: &SourceRef) -> Option<Visibility> {
        self.outline(source).map(|outline| outline.visibility)
    }

    fn sources(&self) -> impl Iterator<Item = &SourceRef> {
        self.0.keys()
    }
}
