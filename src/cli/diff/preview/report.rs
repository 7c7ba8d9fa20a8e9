//! A preview, as `-o json` prints it. It has the names of keys, and never a value.

use serde::Serialize;

use super::{
    apply::Applier,
    change::{Change, Keys},
    impact::{Effect, Impact},
};
use crate::{cli::manifests::Position, model::source::SourceRef};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// Those that would change, with copies next to each other.
    pub sources: Vec<Entry>,
    /// How many would not.
    pub unchanged: usize,
    /// About the sources that cannot be read, or that the API server would refuse.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    pub not_seen: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub namespace: String,
    pub source: SourceRef,
    #[serde(flatten)]
    position: Position,
    pub exists: bool,
    pub applied_by: Applier,
    pub keys: Keys,
    pub workloads: Vec<Effect>,
    #[serde(skip)]
    pub diff: Vec<String>,
}

impl Report {
    pub fn add(&mut self, changes: Vec<Change>, unchanged: usize, Impact { effects, warnings, not_seen }: Impact) {
        let entry = |change: Change| Entry {
            keys: change.keys(),
            exists: change.live.is_some(),
            namespace: change.namespace,
            source: change.source,
            position: change.position,
            applied_by: change.applier,
            workloads: Vec::new(),
            diff: change.diff,
        };
        (self.sources, self.unchanged) = (changes.into_iter().map(entry).collect(), unchanged);
        for (index, effect) in effects {
            if let Some(entry) = self.sources.get_mut(index) {
                entry.workloads.push(effect);
            }
        }
        self.warnings.extend(warnings);
        self.not_seen.extend(not_seen);
    }
}
