//! A document, taken as a Kubernetes object.

use serde_json::Value;

use crate::{
    cli::manifests::{Document, Mistake, Position},
    model::{
        json::Lenient,
        policy::Problem,
        source::SourceKind,
        workload::{Kind, kind::group_of},
    },
};

pub struct Object {
    pub document: Document,
    /// `None` unless it is a workload.
    pub kind: Option<&'static Kind>,
    /// It is only a part of an object, for Kustomize to merge.
    pub is_patch: bool,
}

impl Object {
    pub fn new(document: Document, kinds: &[&'static Kind], is_patch: bool) -> Self {
        let [api_version, kind] = ["apiVersion", "kind"].map(|field| document.value.text(field).unwrap_or_default());
        Self { kind: Kind::find(kinds, group_of(api_version), kind), document, is_patch }
    }

    pub fn value(&self) -> &Value {
        &self.document.value
    }

    pub fn kind_name(&self) -> &str {
        self.value().text("kind").unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.value().text("metadata.name").unwrap_or_default()
    }

    /// Empty if it goes wherever it is applied.
    pub fn namespace(&self) -> &str {
        self.value().text("metadata.namespace").unwrap_or_default()
    }

    pub fn source_kind(&self) -> Option<SourceKind> {
        self.kind_name().parse().ok()
    }

    /// The paths of the annotation maps that restamp reads. The first wins.
    pub fn places(&self) -> Vec<String> {
        let on_template = self.kind.map(|kind| format!("{}.metadata.annotations", kind.template));
        std::iter::once("metadata.annotations".to_owned()).chain(on_template).collect()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.value().annotation(key).or_else(|| self.value().at(self.kind?.template).annotation(key))
    }

    /// That of the member `key` of the map at `place`.
    pub fn position_in(&self, place: &str, key: &str) -> Position {
        self.document.position(place.split('.').chain([key]))
    }

    /// That of an annotation or, without it, of what stands for the object.
    fn position_of(&self, key: &str) -> Position {
        match self.places().iter().find(|place| self.value().at(place).get(key).is_some()) {
            Some(place) => self.position_in(place, key),
            None if self.value().at("spec.workloadRef").is_null() => self.document.start(),
            None => self.position_in("spec", "workloadRef"),
        }
    }

    pub fn at(&self, key: &str, message: String) -> Mistake {
        Mistake { position: self.position_of(key), message }
    }

    pub fn locate(&self, Problem { annotation, message }: Problem) -> Mistake {
        self.at(&annotation, message)
    }
}

/// Calls `visit` with the path to each member and item at any depth, and with its value.
pub fn walk(value: &Value, visit: &mut impl FnMut(&[String], &Value)) {
    fn descend(value: &Value, path: &mut Vec<String>, visit: &mut impl FnMut(&[String], &Value)) {
        let members = value.as_object().into_iter().flatten().map(|(key, inner)| (key.clone(), inner));
        let items = value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (index.to_string(), item));
        for (step, inner) in members.chain(items) {
            path.push(step);
            visit(path, inner);
            descend(inner, path, visit);
            path.pop();
        }
    }
    descend(value, &mut Vec::new(), visit);
}
