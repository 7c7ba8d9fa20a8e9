//! An object that is still text, so that a page stays small and one odd object cannot fail it.

use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tracing::warn;

use crate::model::json::has_too_many_fields;

#[derive(Clone, Copy, Deserialize)]
pub struct Raw<'a>(#[serde(borrow)] pub(super) &'a RawValue);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Identity {
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
}

impl Raw<'_> {
    /// Skips all the rest.
    pub fn identity(self) -> Identity {
        #[derive(Deserialize)]
        struct Object {
            metadata: Identity,
        }
        serde_json::from_str(self.0.get()).map(|Object { metadata }| metadata).unwrap_or_default()
    }

    /// `None`, with a warning, if it is too deep or would take too much memory.
    pub fn parse(self) -> Option<Value> {
        let text = self.0.get();
        let parsed = if has_too_many_fields(text) {
            Err("it has too many fields".to_owned())
        } else {
            serde_json::from_str(text).map_err(|error| error.to_string())
        };
        let complain = |why| {
            let Identity { namespace, name, .. } = self.identity();
            warn!(namespace, name, "skipped an object that cannot be read: {why}");
        };
        parsed.map_err(complain).ok()
    }
}
