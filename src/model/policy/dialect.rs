//! The flags that change how annotations are read.

use super::reloader_keys::ReloaderKeys;
use crate::model::{
    annotation::{AUTO, FREEZE, NOTIFY, PIN, SETTINGS, SOURCES},
    source::SourceKind,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Dialect {
    pub reloader: ReloaderKeys,
    /// Every workload follows what it references, unless it says otherwise.
    pub auto_all: bool,
    /// A plain name in one of Reloader's patterns is a named source: its coming and going counts.
    pub names_come_and_go: bool,
    /// Wave's lists may name sources in other namespaces.
    pub cross_namespace: bool,
}

impl Dialect {
    /// Every annotation that an owner can set.
    pub fn annotations(&self) -> Vec<&'static str> {
        let wave = WAVE_EXTRAS.map(|(key, _)| key);
        [&SETTINGS[..], &[FREEZE, NOTIFY, WAVE_OPT_IN], &wave, &self.reloader.all()].concat()
    }

    /// Those that opt a workload in. A Job or a CronJob has `rerun` besides.
    pub fn opt_ins(&self) -> impl Iterator<Item = &'static str> {
        [AUTO, SOURCES, PIN, WAVE_OPT_IN].into_iter().chain(self.reloader.opt_ins())
    }

    /// The other tools' annotations that list the names of one kind of source.
    pub fn lists_of_names(&self) -> impl Iterator<Item = (&'static str, SourceKind)> {
        let typed = self.reloader.typed().into_iter();
        typed.flat_map(|(kind, keys)| [(keys.reload, kind), (keys.exclude, kind)]).chain(WAVE_EXTRAS)
    }
}

pub const WAVE_OPT_IN: &str = "wave.pusher.com/update-on-config-change";
pub const WAVE_EXTRAS: [(&str, SourceKind); 2] = [
    ("wave.pusher.com/extra-configmaps", SourceKind::ConfigMap),
    ("wave.pusher.com/extra-secrets", SourceKind::Secret),
];
