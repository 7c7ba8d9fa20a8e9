//! Which sources a policy follows, and which of their keys.

use std::{collections::BTreeSet, sync::Arc};

use super::{choice::Choice, pattern::Selector};
use crate::model::{
    annotation::{PIN, PINS},
    source::{KeySet, Pins, SourceKind, SourceRef, Visibility},
    workload::Usage,
};

/// For a rule that comes from this flag, it takes the place of the annotation's name.
pub const AUTO_ALL: &str = "--auto-reload-all";

/// The sources that one object asks to follow, and those that it excludes.
#[derive(Clone, Debug, Default)]
pub struct Interest {
    pub(super) rules: Vec<Rule>,
    pub(super) ignored: Vec<Selector>,
}

#[derive(Clone, Debug)]
pub(super) struct Rule {
    /// The annotation that it came from.
    pub by: &'static str,
    pub selection: Selection,
}

#[derive(Clone, Debug)]
pub(super) enum Selection {
    /// Whatever the template consumes.
    Consumed,
    /// Reloader's notion of that, in which a volume counts only if it is mounted.
    Referenced(SourceKind),
    /// Referenced, and with Reloader's `match` annotation on the source.
    Matched(SourceKind),
    /// Consumed or not. An exact name is a named source, whose coming and going counts.
    Listed(Box<Selector>),
    /// Consumed or not, and a pattern even where it has no wildcard.
    Matching(Box<Selector>),
    /// Consumed, and chosen for pinning.
    Pinned(Arc<Choice>),
}

/// What it means for a followed source to be absent, from the least to the most.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// It only happens to match, so its coming and going restarts nothing.
    Incidental,
    /// Optional or named: its coming and going is a change.
    Optional,
    /// Pods cannot start without it, or without these keys.
    Required(BTreeSet<String>),
}

/// How one source is followed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Followed {
    pub keys: KeySet,
    pub need: Need,
    /// The first annotation that asks for it.
    pub by: &'static str,
}

impl Followed {
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self { keys: self.keys.union(&other.keys), need: self.need.max(other.need), by: self.by }
    }
}

impl Interest {
    /// Pods stay on a snapshot until a rollout takes the pin off, so its source is followed until then.
    pub(super) fn in_pinned(pins: &Pins) -> Self {
        let pinned = Choice::Listed(pins.sources().cloned().map(Selector::name).collect());
        Self { rules: vec![Rule { by: PINS, selection: Selection::Pinned(pinned.into()) }], ignored: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// A Rollout's and its target's together. Either can opt both out of `--auto-reload-all`.
    #[must_use]
    pub fn and(&self, other: &Self) -> Self {
        let blanket = |rule: &Rule| match rule.selection {
            Selection::Referenced(kind) if rule.by == AUTO_ALL => Some(kind),
            _ => None,
        };
        let is_shared =
            |kind| [self, other].iter().all(|interest| interest.rules.iter().any(|rule| blanket(rule) == Some(kind)));
        let rules = self.rules.iter().chain(&other.rules).filter(|rule| blanket(rule).is_none_or(is_shared));
        Self { rules: rules.cloned().collect(), ignored: [&*self.ignored, &*other.ignored].concat() }
    }

    pub(super) fn follows(
        &self,
        source: &SourceRef,
        usage: Option<&Usage>,
        visibility: Option<Visibility>,
    ) -> Option<Followed> {
        if matches!(visibility, Some(Visibility::Hidden | Visibility::Snapshot)) {
            return None;
        }
        let asked =
            self.rules.iter().filter_map(|rule| rule.follows(source, usage, visibility)).reduce(Followed::and)?;
        let ignored = self.ignored.iter().filter(|selector| selector.matches(source));
        let keys = ignored.fold(asked.keys, |keys, selector| keys.without(&selector.keys));
        // A SecretProviderClass has versions only while pods mount it, so it comes and goes with them.
        let need = if source.kind == SourceKind::ProviderClass { Need::Incidental } else { asked.need };
        (keys != KeySet::NONE).then_some(Followed { keys, need, by: asked.by })
    }

    /// What its `pin` annotations say.
    pub(super) fn pin_choices(&self) -> impl Iterator<Item = &Choice> {
        self.rules.iter().filter_map(|rule| match &rule.selection {
            Selection::Pinned(choice) if rule.by == PIN => Some(&**choice),
            _ => None,
        })
    }

    pub(super) fn ignores_any(&self, source: &SourceRef, keys: &KeySet) -> bool {
        self.ignored.iter().any(|selector| selector.matches(source) && keys.without(&selector.keys) != *keys)
    }

    pub(super) fn named(&self) -> impl Iterator<Item = &SourceRef> {
        self.selectors().filter_map(|(_, selector)| selector.exact())
    }

    pub(super) fn patterns(&self) -> impl Iterator<Item = (&'static str, &Selector)> {
        self.selectors().filter(|(_, selector)| selector.exact().is_none())
    }

    fn selectors(&self) -> impl Iterator<Item = (&'static str, &Selector)> {
        self.rules.iter().filter_map(|rule| match &rule.selection {
            Selection::Listed(selector) | Selection::Matching(selector) => Some((rule.by, &**selector)),
            _ => None,
        })
    }
}

impl Rule {
    fn follows(&self, source: &SourceRef, usage: Option<&Usage>, visibility: Option<Visibility>) -> Option<Followed> {
        let as_used = usage.map(|usage| match &usage.required {
            _ if usage.may_be_synced => Need::Incidental,
            Some(keys) => Need::Required(keys.clone()),
            None => Need::Optional,
        });
        let referenced = |kind| usage.filter(|usage| usage.mounted && source.kind == kind);
        let (keys, need) = match &self.selection {
            Selection::Consumed => (&usage?.keys, as_used?),
            Selection::Pinned(choice) => (&usage.filter(|_| choice.pins(source))?.keys, as_used?),
            Selection::Referenced(kind) => (&referenced(*kind)?.keys, as_used?),
            Selection::Matched(kind) => match visibility {
                Some(Visibility::Matched) => (&referenced(*kind)?.keys, as_used?),
                // It is absent now, and may come back with its `match` annotation.
                None => (&referenced(*kind)?.keys, Need::Incidental),
                Some(_) => return None,
            },
            Selection::Listed(selector) | Selection::Matching(selector) if !selector.matches(source) => return None,
            Selection::Listed(selector) if selector.exact().is_some() => {
                (&selector.keys, as_used.unwrap_or(Need::Optional))
            }
            Selection::Listed(selector) | Selection::Matching(selector) => {
                (&selector.keys, as_used.unwrap_or(Need::Incidental))
            }
        };
        Some(Followed { keys: keys.clone(), need, by: self.by })
    }
}
