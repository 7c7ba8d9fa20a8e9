//! A Namespace's settings, which are the defaults for its workloads.

use std::{borrow::Cow, sync::Arc};

use serde_json::{Value, json};

use super::{
    declared::{Declared, Problem, Setting},
    interest::AUTO_ALL,
    native,
    trigger::Trigger,
    value,
};
use crate::model::{
    annotation::{APPROVED, AUTO, ENABLED, FREEZE, NOTIFY, PIN, PREFIX, RERUN, SETTINGS, SOURCES, STAGE, TRIGGER},
    json::Lenient,
    text::quote,
    workload::{Role, Workload, kind::DEPLOYMENT},
};

/// Cheap to clone, and empty for most namespaces.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NamespaceDefaults(Option<Arc<Written>>);

#[derive(Debug, PartialEq)]
struct Written {
    defaults: Vec<Inherited>,
    problems: Vec<Problem>,
}

/// Each is read by itself, so one that cannot be read holds only the workloads that go by it.
#[derive(Debug)]
struct Inherited {
    setting: Setting,
    declared: Declared,
}

/// An owner of pods: the holder of a template, or a Rollout that refers to it. It inherits what neither has set.
#[derive(Clone, Copy, Debug)]
pub(super) struct Heir<'a> {
    pub holder: &'a Workload,
    pub declared: &'a Declared,
    pub referrer: Option<&'a Declared>,
}

impl PartialEq for Inherited {
    fn eq(&self, other: &Self) -> bool {
        self.setting == other.setting
    }
}

impl NamespaceDefaults {
    pub fn of(namespace: &Value) -> Self {
        let text = |name| if name == PIN { namespace.label(name) } else { namespace.annotation(name) };
        let inherited = |name: &'static str| {
            let text = text(name)?;
            let declared = native::read(&DEPLOYMENT, &json!({"metadata": {"annotations": {name: text}}}));
            Some(Inherited { setting: Setting::native(name, text), declared })
        };
        let mut defaults: Vec<_> = defaultable().filter_map(inherited).collect();

        let mut found = Declared::default();
        let unreadable = defaults.iter().flat_map(|it| it.declared.problems.iter().cloned());
        let place = format!("Namespace {}", namespace.text("metadata.name").unwrap_or_default());
        for Problem { annotation, message } in unreadable.chain(misplaced(namespace)) {
            found.report(&annotation, format!("{place}: {message}"));
        }
        let faults = defaults.iter_mut().filter_map(|it| it.declared.settings.as_mut()?.unreadable.as_mut());
        faults.for_each(|fault| *fault = format!("{place}: {fault}"));
        let is_empty = defaults.is_empty() && found.problems.is_empty();
        Self((!is_empty).then(|| Written { defaults, problems: found.problems }.into()))
    }

    pub fn problems(&self) -> &[Problem] {
        self.0.as_ref().map_or(&[], |written| &written.problems)
    }

    /// Those of the problems that are with a setting's value.
    pub fn bad_values(&self) -> impl Iterator<Item = &Problem> {
        self.all().flat_map(|it| &it.declared.problems)
    }

    pub fn trigger(&self) -> Option<Trigger> {
        self.all().find_map(|it| it.declared.setting(|settings| settings.trigger))
    }

    pub(super) fn settings_for<'a>(&'a self, heir: Heir<'a>) -> impl Iterator<Item = &'a Setting> {
        self.inherited_by(heir).map(|it| &it.setting)
    }

    /// What the owner of the pods declares, with the defaults that it inherits.
    pub(super) fn fill<'a>(&self, heir: Heir<'a>) -> Cow<'a, Declared> {
        let mut filled = Cow::Borrowed(heir.referrer.unwrap_or(heir.declared));
        for Inherited { setting, declared } in self.inherited_by(heir) {
            if declared.declines_auto {
                filled.to_mut().interest.rules.retain(|rule| rule.by != AUTO_ALL);
            }
            // A kind may be unable to obey the trigger, which `Policy` allows for in a default.
            if setting.name != TRIGGER || !declared.problems.is_empty() {
                filled.to_mut().add(declared);
            }
        }
        filled
    }

    fn inherited_by<'a>(&'a self, heir: Heir<'a>) -> impl Iterator<Item = &'a Inherited> {
        let (Heir { holder, declared, referrer }, kind) = (heir, heir.holder.id.kind);
        let suits = move |name| match name {
            // An operator will have its own template, and pins are on that from the start.
            PIN => kind.can_pin() && holder.controller.is_none(),
            // Nothing but its own word has a Job started.
            AUTO | SOURCES if kind.is_batch() => !declared.interest.is_empty(),
            _ => true,
        };
        let has_pods = kind.role != Role::Target || referrer.is_some();
        let is_unsaid = move |name| !declared.says(name) && !referrer.is_some_and(|it| it.says(name));
        self.all().filter(move |it| has_pods && is_unsaid(it.setting.name) && suits(it.setting.name))
    }

    fn all(&self) -> impl Iterator<Item = &Inherited> {
        self.0.iter().flat_map(|written| &written.defaults)
    }
}

/// A freeze that cannot be read was still meant to stop restarts, so it does.
pub fn freezes<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> bool {
    annotation(FREEZE).is_some_and(|text| !text.trim().is_empty() && value::boolean(text) != Ok(false))
}

/// An approval is for one workload's change, a stage sets it apart from its neighbours, and only its own word has a Job
/// started.
fn defaultable() -> impl Iterator<Item = &'static str> {
    SETTINGS.into_iter().filter(|name| ![APPROVED, RERUN, STAGE].contains(name))
}

/// What looks like a setting, and does nothing where it stands.
fn misplaced(namespace: &Value) -> impl Iterator<Item = Problem> {
    let known = || defaultable().chain([FREEZE, NOTIFY]);
    let is_known = move |key: &str| known().any(|name| name == key);
    let ours = |map| namespace.pairs(map).map(|(key, _)| key).filter(|key| key.starts_with(PREFIX));
    let annotations = ours("metadata.annotations").filter_map(move |key| {
        let nearest = known().min_by_key(|name| strsim::damerau_levenshtein(name, key))?;
        let message = match key {
            PIN => format!("{PIN} is a label on a Namespace, and does nothing as an annotation"),
            APPROVED | RERUN | STAGE => format!("{key} belongs on a workload, and does nothing here"),
            _ if is_known(key) => return None,
            _ => format!("{} is not a restamp annotation; the nearest is {nearest}", quote(key)),
        };
        Some(Problem { annotation: key.to_owned(), message })
    });
    // `enabled`, and one that is an annotation too, may be there for a namespace selector.
    let labels = ours("metadata.labels").filter(move |key| ![PIN, ENABLED].contains(key) && is_known(key));
    let labels = labels.filter(|key| namespace.annotation(key).is_none()).map(|key| Problem {
        annotation: key.to_owned(),
        message: format!("{key} is an annotation, and does nothing as a label"),
    });
    annotations.chain(labels)
}
