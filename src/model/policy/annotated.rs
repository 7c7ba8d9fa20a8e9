//! A workload with what its annotations ask for, and the owners of its pods.

use std::{borrow::Cow, sync::Arc};

use super::{
    choice::Choice,
    declared::{Declared, Setting},
    namespace::{Heir, NamespaceDefaults},
};
use crate::model::workload::Workload;

#[derive(Clone, Copy, Debug)]
pub struct Annotated<'a> {
    pub workload: &'a Workload,
    pub declared: &'a Declared,
    pub namespace: &'a NamespaceDefaults,
}

impl<'a> Annotated<'a> {
    /// Whether it is opted in, as far as that shows without any Rollout that refers to it.
    pub fn opts_in(self) -> bool {
        self.owners(&[]).all(|own| !own.disabled && !own.interest.is_empty() && !self.is_left_to_flagger(&[&own]))
    }

    /// Whether any owner of its pods is switched off, by its own word or by the namespace's.
    pub fn is_disabled(self, referrers: &[Self]) -> bool {
        self.declared.disabled || self.owners(referrers).any(|owner| owner.disabled)
    }

    /// The namespace's settings that count for any of its pods.
    pub fn inherited(self, referrers: &[Self]) -> Vec<&'a Setting> {
        let mut settings: Vec<_> = self.heirs(referrers).flat_map(|heir| self.namespace.settings_for(heir)).collect();
        settings.sort_by_key(|setting| setting.name);
        settings.dedup();
        settings
    }

    /// What each owner of its pods declares, with the namespace's defaults for the rest.
    pub(super) fn owners(self, referrers: &[Self]) -> impl Iterator<Item = Cow<'a, Declared>> {
        self.heirs(referrers).map(move |heir| self.namespace.fill(heir))
    }

    /// Each referrer owns pods, or else the holder does.
    fn heirs(self, referrers: &[Self]) -> impl Iterator<Item = Heir<'a>> {
        let owners = referrers.iter().map(|it| Some(it.declared)).chain(referrers.is_empty().then_some(None));
        owners.map(move |referrer| Heir { holder: self.workload, declared: self.declared, referrer })
    }

    /// The `in-place` of each of these owners. `None` unless all have asked for it.
    pub(super) fn in_place(self, owners: &[&Declared]) -> Option<Vec<Arc<Choice>>> {
        let asked = owners.iter().map(|owner| owner.in_place.as_ref().or(self.declared.in_place.as_ref()));
        asked.map(|asked| asked.filter(|it| it.is_on() && !self.workload.id.kind.is_batch()).cloned()).collect()
    }

    /// Flagger promotes changes to its primary, after the canary. Only those in place are restamp's to deliver.
    pub(super) fn is_left_to_flagger(self, owners: &[&Declared]) -> bool {
        self.workload.is_flaggers_primary() && self.in_place(owners).is_none()
    }
}
