//! What owners ask for. Each dialect of annotations is read into a [`Declared`]; those of a
//! group's members, over the cluster's [`Defaults`], make its [`Policy`].

mod dialect;
mod interest;
mod native;
mod pattern;
mod reloader;
pub mod value;
mod wave;
mod window;

use std::sync::Arc;

use jiff::SignedDuration;
use serde_json::Value;

pub use self::{
    dialect::{Dialect, WAVE_OPT_IN},
    interest::{Followed, Interest, Need},
    native::freezes,
    reloader::{ReloaderKeys, is_go_true},
    value::{DuringRollout, Trigger},
    window::Window,
};
use self::{
    interest::{Rule, Scope},
    pattern::{MAX_ITEMS, Selector},
};
use crate::model::{
    annotation::{ENABLED, PREFIX, RERUN, TRIGGER},
    digest::Digest,
    group::Group,
    kind::{Kind, ROLLOUT, Role},
    notice::quote,
    source::{Keys, SourceRef, Visibility},
    usage::Usages,
    workload::Workload,
};

/// One object's annotations, understood.
#[derive(Clone, Debug, Default)]
pub struct Declared {
    pub disabled: bool,
    /// It has `auto: "false"`, which `--auto-reload-all` respects.
    declines_auto: bool,
    /// The value of `rerun`.
    rerun: Option<bool>,
    pub interest: Interest,
    /// Boxed, since most objects have none.
    settings: Option<Box<Settings>>,
    pub problems: Vec<Problem>,
}

/// Something that an owner wrote, and that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// Empty if it is not in an annotation.
    pub annotation: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    trigger: Option<Trigger>,
    settle: Option<SignedDuration>,
    min_interval: Option<SignedDuration>,
    window: Option<Arc<Window>>,
    during_rollout: Option<DuringRollout>,
    approved: Option<Digest>,
    gather: Option<SignedDuration>,
    /// The problem with a setting that was meant to hold restarts back.
    unreadable: Option<String>,
}

impl Declared {
    const MAX_PROBLEMS: usize = 16;

    pub fn read(kind: &Kind, namespace: &str, object: &Value, dialect: &Dialect) -> Self {
        let mut declared = native::read(kind, object);
        reloader::read(kind, object, dialect, &mut declared);
        if kind.reruns() {
            declared.keep_only_if_rerun();
        } else {
            wave::read(object, namespace, dialect, &mut declared);
        }
        declared.interest.rules.shrink_to_fit();
        declared
    }

    /// The next scheduled run reads new config anyway, so a Job is started only for those who ask.
    fn keep_only_if_rerun(&mut self) {
        let rules = &mut self.interest.rules;
        let asks_reloader = rules.iter().any(|rule| !rule.by.starts_with(PREFIX));
        if !self.rerun.unwrap_or(asks_reloader) {
            rules.clear();
        } else if rules.is_empty() {
            rules.push(Rule { by: RERUN, scope: Scope::Consumed });
        }
    }

    fn report(&mut self, annotation: &str, message: String) {
        let problem = Problem { annotation: annotation.to_owned(), message };
        if self.problems.len() < Self::MAX_PROBLEMS && !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// Reads a list. A bad item is reported and skipped, and the others still count.
    fn selectors<'a>(
        &mut self,
        key: &str,
        mut items: impl Iterator<Item = &'a str>,
        parse: impl Fn(&str) -> Result<Selector, &'static str>,
    ) -> Vec<Selector> {
        let read =
            |item| parse(item).map_err(|why| self.report(key, format!("{key}: skipped {}: {why}", quote(item)))).ok();
        let selectors = items.by_ref().take(MAX_ITEMS).filter_map(read).collect();
        if items.next().is_some() {
            self.report(key, format!("{key}: only the first {MAX_ITEMS} items count; use a pattern"));
        }
        selectors
    }

    fn setting<T>(&self, pick: impl Fn(&Settings) -> Option<T>) -> Option<T> {
        self.settings.as_deref().and_then(pick)
    }
}

pub fn comma_list(list: Option<&str>) -> impl Iterator<Item = &str> {
    list.unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// What a source's annotations say, in any dialect.
pub fn visibility<'a>(dialect: &Dialect, annotation: impl Fn(&str) -> Option<&'a str>) -> Visibility {
    if native::hides(&annotation) { Visibility::Hidden } else { reloader::visibility(&dialect.reloader, annotation) }
}

/// What holds where no annotation says otherwise.
#[derive(Clone, Debug, Default)]
pub struct Defaults {
    pub trigger: Trigger,
    pub settle: SignedDuration,
    pub min_interval: SignedDuration,
    pub window: Option<Arc<Window>>,
    pub during_rollout: DuringRollout,
    pub storm_brake: bool,
}

#[derive(Clone, Debug)]
pub struct Policy {
    /// One for each Rollout that shares the template, so that one's `ignore` hides nothing from another.
    interests: Vec<Interest>,
    pub trigger: Trigger,
    pub default_trigger: Trigger,
    pub settle: SignedDuration,
    pub min_interval: SignedDuration,
    /// All of them must be open.
    pub windows: Vec<Arc<Window>>,
    pub during_rollout: DuringRollout,
    pub storm_brake: bool,
    /// Reloader's `pause-period`: how long after the first change the restart comes.
    pub gather: SignedDuration,
    pub approved: Vec<Digest>,
    /// Why restarts are held until somebody mends the annotations.
    pub fault: Option<String>,
}

impl Policy {
    pub(super) fn of(group: &Group, defaults: &Defaults) -> Option<Self> {
        let holder = &group.holder;
        let alone = group.referrers.is_empty();
        if holder.declared.disabled || holder.usages().is_none() || (alone && holder.id.kind.role == Role::Target) {
            return None;
        }
        // Each of these owns pods. A referrer's value wins over its target's.
        let owners = if alone { std::slice::from_ref(holder) } else { &group.referrers };
        let owners: Vec<_> = owners.iter().filter(|owner| !owner.declared.disabled).collect();
        let interests: Vec<_> = (owners.iter())
            .map(|owner| {
                if alone {
                    holder.declared.interest.clone()
                } else {
                    owner.declared.interest.and(&holder.declared.interest)
                }
            })
            .filter(|interest| !interest.is_empty())
            .collect();
        if interests.is_empty() {
            return None;
        }

        let triggers = each(&owners, holder, |s| s.trigger, Some(defaults.trigger_for(group)));
        let (trigger, conflict) = agree(group, &triggers);
        let disabled = group.referrers.iter().find(|referrer| referrer.declared.disabled);
        let disabled = disabled.map(|r| format!("{} shares the template and has {ENABLED}: false", r.id));
        let unreadable = group.members().find_map(|member| member.declared.setting(|s| s.unreadable.clone()));
        Some(Self {
            interests,
            trigger,
            default_trigger: defaults.trigger,
            settle: strictest(each(&owners, holder, |s| s.settle, Some(defaults.settle))),
            min_interval: strictest(each(&owners, holder, |s| s.min_interval, Some(defaults.min_interval))),
            windows: each(&owners, holder, |s| s.window.clone(), defaults.window.clone()),
            during_rollout: strictest(each(&owners, holder, |s| s.during_rollout, Some(defaults.during_rollout))),
            storm_brake: defaults.storm_brake,
            gather: holder.declared.setting(|s| s.gather).unwrap_or_default(),
            approved: group.members().filter_map(|member| member.declared.setting(|s| s.approved)).collect(),
            fault: unreadable.or(disabled).or(conflict),
        })
    }

    /// How `source` is followed, if it is. `visibility` is `None` while it does not exist.
    pub fn follows(
        &self,
        source: &SourceRef,
        usages: Option<&Usages>,
        visibility: Option<Visibility>,
    ) -> Option<Followed> {
        let usage = usages.and_then(|usages| usages.get(source));
        self.interests.iter().filter_map(|interest| interest.follows(source, usage, visibility)).reduce(Followed::and)
    }

    /// The sources that it names exactly.
    pub fn named(&self) -> impl Iterator<Item = &SourceRef> {
        self.interests.iter().flat_map(Interest::named)
    }

    /// Its patterns: the annotation, the pattern as it is matched, and the keys.
    pub fn patterns(&self) -> impl Iterator<Item = (&'static str, String, &Keys)> {
        self.interests
            .iter()
            .flat_map(Interest::patterns)
            .map(|(by, selector)| (by, selector.to_string(), &selector.keys))
    }

    /// Whether a source of any name may turn out to be followed.
    pub fn has_patterns(&self) -> bool {
        self.interests.iter().flat_map(Interest::patterns).next().is_some()
    }
}

impl Defaults {
    /// As much of them as the group's record shows.
    pub fn recorded(group: &Group) -> Self {
        Self { trigger: group.stored().record().map(|record| record.trigger).unwrap_or_default(), ..Self::default() }
    }

    /// A default of `restart-at` is for Rollouts, and must not hold everything else.
    fn trigger_for(&self, group: &Group) -> Trigger {
        match self.trigger {
            Trigger::RestartAt if group.rollouts().next().is_none() => Trigger::Rollout,
            Trigger::Sync if group.holder.id.kind.reruns() => Trigger::Rollout,
            trigger => trigger,
        }
    }
}

fn each<T: Clone>(
    owners: &[&Arc<Workload>],
    holder: &Workload,
    pick: impl Fn(&Settings) -> Option<T>,
    default: Option<T>,
) -> Vec<T> {
    let inherited = holder.declared.setting(&pick).or(default);
    owners.iter().filter_map(|owner| owner.declared.setting(&pick).or_else(|| inherited.clone())).collect()
}

fn strictest<T: Ord + Default>(values: Vec<T>) -> T {
    values.into_iter().max().unwrap_or_default()
}

/// The trigger that all owners allow and, if they asked for what cannot be done, why not.
fn agree(group: &Group, triggers: &[Trigger]) -> (Trigger, Option<String>) {
    let holder = &group.holder;
    let others = triggers.iter().copied().filter(|trigger| *trigger != Trigger::RestartAt).max();
    let obstacle = match others {
        Some(Trigger::Sync) if holder.id.kind.reruns() => {
            return (Trigger::Sync, Some(format!("{TRIGGER}: sync cannot start a Job; use manual")));
        }
        Some(trigger) if !triggers.contains(&Trigger::RestartAt) => return (trigger, None),
        Some(_) => format!("needs every Rollout that refers to {} to agree", holder.id),
        None if *holder.id.kind == ROLLOUT => return (Trigger::RestartAt, None),
        None if group.referrers.is_empty() => format!("is for Argo Rollouts, and none refers to {}", holder.id),
        None if holder.status.replicas > 0 => format!("would miss the pods of {} itself; scale it to 0", holder.id),
        None => return (Trigger::RestartAt, None),
    };
    (others.unwrap_or_default(), Some(format!("{TRIGGER}: restart-at {obstacle}")))
}
