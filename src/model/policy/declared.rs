//! What one object's annotations ask for, whatever their dialect.

use std::sync::Arc;

use jiff::SignedDuration;

use super::{
    choice::Choice,
    interest::Interest,
    pattern::{Budget, MAX_ITEMS, Selector},
    trigger::Trigger,
    value::{DuringRollout, OnFailure},
    window::Window,
};
use crate::model::{source::ConfigHash, text::quote};

/// One object's annotations, understood.
#[derive(Clone, Debug, Default)]
pub struct Declared {
    pub disabled: bool,
    /// It has `auto: "false"`, which `--auto-reload-all` respects.
    pub(super) declines_auto: bool,
    /// The value of `rerun`.
    pub(super) rerun: Option<bool>,
    pub interest: Interest,
    pub(super) in_place: Option<Arc<Choice>>,
    /// Boxed, since most objects have none.
    pub(super) settings: Option<Box<Settings>>,
    pub problems: Vec<Problem>,
    /// The settings that it has a value for, readable or not. No default applies to those.
    pub said: Box<[Setting]>,
    budget: Budget,
}

/// A setting as its owner wrote it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// restamp's own annotation for it.
    pub name: &'static str,
    /// That, or the one of another dialect.
    pub annotation: &'static str,
    pub text: Box<str>,
}

impl Setting {
    pub(super) fn native(name: &'static str, text: &str) -> Self {
        Self { name, annotation: name, text: text.into() }
    }
}

/// Something that an owner wrote, and that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// Empty if it is not in an annotation.
    pub annotation: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Settings {
    pub trigger: Option<Trigger>,
    pub settle: Option<SignedDuration>,
    pub min_interval: Option<SignedDuration>,
    pub window: Option<Arc<Window>>,
    pub during_rollout: Option<DuringRollout>,
    pub bake: Option<SignedDuration>,
    pub on_failure: Option<OnFailure>,
    /// One of those two cannot be read, and the owner may have meant it to prevent an undo.
    pub bars_undo: bool,
    pub stage: Option<i32>,
    pub approved: Option<ConfigHash>,
    pub pause_period: Option<SignedDuration>,
    /// The problem with a setting that was meant to hold restarts back.
    pub unreadable: Option<String>,
}

impl Declared {
    const MAX_PROBLEMS: usize = 16;

    pub(super) fn report(&mut self, annotation: &str, message: String) {
        let problem = Problem { annotation: annotation.to_owned(), message };
        if self.problems.len() < Self::MAX_PROBLEMS && !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// Reads a list. A bad item is reported and skipped, and the others still count.
    pub(super) fn selectors<'a>(
        &mut self,
        key: &str,
        mut items: impl Iterator<Item = &'a str>,
        parse: impl Fn(&str, &mut Budget) -> Result<Selector, &'static str>,
    ) -> Vec<Selector> {
        let read = |item| {
            let problem = match parse(item, &mut self.budget) {
                Ok(selector) => return Some(selector),
                Err(why @ Budget::SPENT) => format!("{key}: skipped all further patterns: {why}"),
                Err(why) => format!("{key}: skipped {}: {why}", quote(item)),
            };
            self.report(key, problem);
            None
        };
        let selectors = items.by_ref().take(MAX_ITEMS).filter_map(read).collect();
        if items.next().is_some() {
            self.report(key, format!("{key}: only the first {MAX_ITEMS} items count; use a pattern"));
        }
        selectors
    }

    pub(super) fn says(&self, name: &str) -> bool {
        self.said.iter().any(|setting| setting.name == name)
    }

    /// Takes in the settings of `other`, none of which this one has.
    pub(super) fn add(&mut self, other: &Self) {
        self.disabled |= other.disabled;
        self.interest.rules.extend_from_slice(&other.interest.rules);
        self.interest.ignored.extend_from_slice(&other.interest.ignored);
        self.in_place = self.in_place.take().or_else(|| other.in_place.clone());
        let Some(other) = other.settings.as_deref().cloned() else { return };
        let own = self.settings.take().unwrap_or_default();
        self.settings = Some(Box::new(Settings {
            trigger: own.trigger.or(other.trigger),
            settle: own.settle.or(other.settle),
            min_interval: own.min_interval.or(other.min_interval),
            window: own.window.or(other.window),
            during_rollout: own.during_rollout.or(other.during_rollout),
            bake: own.bake.or(other.bake),
            on_failure: own.on_failure.or(other.on_failure),
            bars_undo: own.bars_undo || other.bars_undo,
            stage: own.stage,
            approved: own.approved,
            pause_period: own.pause_period,
            unreadable: own.unreadable.or(other.unreadable),
        }));
    }

    pub(super) fn setting<T>(&self, pick: impl Fn(&Settings) -> Option<T>) -> Option<T> {
        self.settings.as_deref().and_then(pick)
    }
}

pub fn comma_list(list: Option<&str>) -> impl Iterator<Item = &str> {
    list.unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty())
}
