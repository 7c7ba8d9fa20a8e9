//! The policy in effect for a template: its holder's annotations, those of the Rollouts that refer to
//! it, and the defaults of the namespace and of the cluster.

use std::{collections::BTreeSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{
    annotated::Annotated,
    choice::{Choice, is_cluster_ca},
    declared::{Declared, Settings},
    interest::{Followed, Interest},
    pinning::{Pinnable, Unpinned, Why},
    staging::Staging,
    trigger::{Gate, Method, Trigger},
    value::{DuringRollout, OnFailure},
    window::Window,
};
use crate::model::{
    annotation::{ENABLED, TRIGGER},
    source::{ConfigHash, KeySet, Pins, SourceKind, SourceRef, Visibility},
    workload::{Kind, Role, Usages, Workload, kind::ROLLOUT},
};

/// What applies where no annotation says otherwise.
#[derive(Clone, Debug, Default)]
pub struct Defaults {
    pub trigger: Trigger,
    pub settle: SignedDuration,
    pub min_interval: SignedDuration,
    pub window: Option<Arc<Window>>,
    pub during_rollout: DuringRollout,
    pub storm_brake: bool,
    pub bake: SignedDuration,
    pub on_failure: OnFailure,
    pub staging: Staging,
    pub pinnable: Pinnable,
}

/// What a decision is taken for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// Any look at the workload as it is stored.
    Visit,
    /// New pods start anyway.
    Release,
    /// The template is going back, perhaps to a retained revision that was made then.
    Undo(Option<Timestamp>),
    /// restamp itself takes back the config that has failed.
    AutomaticUndo,
}

impl Occasion {
    pub fn is_undo(self) -> bool {
        matches!(self, Self::Undo(_) | Self::AutomaticUndo)
    }
}

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts about one workload")]
pub struct Policy {
    /// One for each Rollout that shares the template, so that one's `ignore` hides nothing from another.
    interests: Vec<Interest>,
    pub gate: Gate,
    /// For the sources that `in-place` does not name.
    pub method: Method,
    /// For those that it does.
    pub in_place_method: Method,
    /// One for each owner of pods, and all must agree. Empty unless all have asked.
    in_place: Vec<Arc<Choice>>,
    is_flaggers_primary: bool,
    pub is_flaggers_target: bool,
    /// It is followed only until a rollout has taken its pins off.
    pub is_switched_off: bool,
    pub pinnable: Pinnable,
    /// Those of the template's pins that take effect.
    pub pins: Pins,
    /// The sources that have turned out not to be pinnable just now.
    refused: Vec<Unpinned>,
    pub occasion: Occasion,
    pub default_trigger: Trigger,
    pub settle: SignedDuration,
    pub min_interval: SignedDuration,
    /// All of them must be open.
    pub windows: Vec<Arc<Window>>,
    pub during_rollout: DuringRollout,
    pub storm_brake: bool,
    /// How long after the last pod is replaced a crash still counts against the change.
    pub bake: SignedDuration,
    pub on_failure: OnFailure,
    /// One of those two cannot be read, so nothing is undone automatically.
    pub bars_undo: bool,
    pub stage: i32,
    pub staging: Staging,
    /// Reloader's `pause-period`: how long after the first change the restart comes.
    pub pause_period: SignedDuration,
    pub approved: Vec<ConfigHash>,
    /// Why restarts are held until somebody mends the annotations.
    pub fault: Option<String>,
}

impl Policy {
    /// `None` unless restamp follows something for the template. `pins` are on that.
    pub fn new(holder: Annotated, referrers: &[Annotated], pins: Pins, defaults: &Defaults) -> Option<Self> {
        let (kind, alone) = (holder.workload.id.kind, referrers.is_empty());
        if holder.workload.usages().is_none() || (alone && kind.role == Role::Target) {
            return None;
        }
        let inheriting: Vec<_> = holder.owners(referrers).collect();
        let own = holder.declared;
        let is_switched_off = own.disabled || inheriting.iter().all(|owner| owner.disabled);
        let owners: Vec<_> = inheriting.iter().map(|it| &**it).filter(|it| is_switched_off || !it.disabled).collect();
        let interest =
            |owner: &&Declared| if alone { owner.interest.clone() } else { owner.interest.and(&own.interest) };
        let mut interests: Vec<_> =
            owners.iter().map(interest).filter(|it| !it.is_empty() && !is_switched_off).collect();
        let is_consumed = |source: &SourceRef| holder.workload.usages().is_some_and(|it| it.get(source).is_some());
        let pins =
            pins.filter(|source| kind.can_pin() && defaults.pinnable.includes(source.kind) && is_consumed(source));
        interests.extend((!pins.is_empty()).then(|| Interest::in_pinned(&pins)));
        if interests.is_empty() || holder.is_left_to_flagger(&owners) {
            return None;
        }

        let default_trigger = holder.namespace.trigger().unwrap_or(defaults.trigger);
        let triggers = each(&owners, own, |s| s.trigger, Some(as_obeyed(default_trigger, kind, referrers)));
        let (trigger, conflict) = agree(holder.workload, referrers, &triggers);
        let (gate, method) = trigger.split(kind);
        let members = || std::iter::once(own).chain(inheriting.iter().map(|owner| &**owner));
        let disabled = referrers.iter().zip(&inheriting).find(|(_, it)| it.disabled && !is_switched_off);
        let disabled = disabled.map(|(r, _)| format!("{} shares the template and has {ENABLED}: false", r.workload.id));
        let unreadable = members().find_map(|member| member.setting(|s| s.unreadable.clone()));
        let are_all_rollouts_pods = *kind == ROLLOUT || (!alone && holder.workload.status.replicas == 0);
        Some(Self {
            interests,
            gate,
            method,
            in_place_method: if are_all_rollouts_pods { Method::RestartAt } else { Method::Evict },
            in_place: holder.in_place(&owners).unwrap_or_default(),
            is_flaggers_primary: holder.workload.is_flaggers_primary(),
            is_flaggers_target: false,
            is_switched_off,
            pinnable: defaults.pinnable,
            pins,
            refused: Vec::new(),
            occasion: Occasion::Visit,
            default_trigger,
            settle: strictest(each(&owners, own, |s| s.settle, Some(defaults.settle))),
            min_interval: strictest(each(&owners, own, |s| s.min_interval, Some(defaults.min_interval))),
            windows: each(&owners, own, |s| s.window.clone(), defaults.window.clone()),
            during_rollout: strictest(each(&owners, own, |s| s.during_rollout, Some(defaults.during_rollout))),
            storm_brake: defaults.storm_brake,
            bake: strictest(each(&owners, own, |s| s.bake, Some(defaults.bake))),
            on_failure: strictest(each(&owners, own, |s| s.on_failure, Some(defaults.on_failure))),
            bars_undo: members().any(|member| member.setting(|s| Some(s.bars_undo)) == Some(true)),
            stage: strictest(each(&owners, own, |s| s.stage, Some(0))),
            staging: defaults.staging,
            pause_period: own.setting(|s| s.pause_period).unwrap_or_default(),
            approved: referrers.iter().chain([&holder]).filter_map(|it| it.declared.setting(|s| s.approved)).collect(),
            fault: unreadable.or(disabled).or(conflict),
        })
    }

    /// The gate and the method as owners write them.
    pub fn trigger(&self) -> Trigger {
        Trigger::join(self.gate, self.method)
    }

    pub fn are_windows_open(&self, now: Timestamp) -> bool {
        self.windows.iter().all(|window| window.opens(now) == now)
    }

    /// Whether any source's changes go in place.
    pub fn has_in_place(&self) -> bool {
        !self.in_place.is_empty()
    }

    /// Whether every source's do, so that only pins are a reason to write the template.
    pub fn is_all_in_place(&self) -> bool {
        self.has_in_place() && self.in_place.iter().all(|in_place| matches!(**in_place, Choice::All))
    }

    pub fn is_in_place(&self, source: &SourceRef, followed: &KeySet) -> bool {
        self.has_in_place() && self.in_place.iter().all(|in_place| in_place.covers(source, followed))
    }

    pub fn asks_for_pins(&self) -> bool {
        !self.is_flaggers_primary && self.interests.iter().flat_map(Interest::pin_choices).next().is_some()
    }

    /// Whether new revisions are to pin `source`. `None` if no annotation asks for that.
    pub fn should_pin(&self, source: &SourceRef, usages: Option<&Usages>) -> Option<Result<(), Why>> {
        let asks = |interest: &&Interest| interest.pin_choices().any(|choice| choice.pins(source));
        let asking: Vec<_> = self.interests.iter().filter(asks).collect();
        let refusal = self.refused.iter().find(|refusal| refusal.source == *source);
        (!asking.is_empty() && self.asks_for_pins()).then(|| match usages.and_then(|usages| usages.get(source)) {
            None => Err(Why::NotConsumed),
            Some(_) if source.kind == SourceKind::ProviderClass || is_cluster_ca(source) => Err(Why::Managed),
            Some(_) if self.is_flaggers_target => Err(Why::FlaggersTarget),
            Some(_) if self.pinnable == Pinnable::NOTHING => Err(Why::Off),
            Some(_) if !self.pinnable.includes(source.kind) => {
                Err(if source.kind == SourceKind::Secret { Why::SecretsAreOff } else { Why::Ignored })
            }
            Some(usage) if asking.iter().any(|it| it.ignores_any(source, &usage.keys)) => Err(Why::Ignored),
            Some(_) => refusal.map_or(Ok(()), |refusal| Err(refusal.why.clone())),
        })
    }

    /// The sources that `pin` asks for in vain, as far as that shows without reading them.
    pub fn unpinned(&self, usages: Option<&Usages>) -> Vec<Unpinned> {
        let named = self.interests.iter().flat_map(Interest::pin_choices).flat_map(Choice::named);
        let sources: BTreeSet<_> = named.chain(usages.into_iter().flat_map(Usages::sources)).collect();
        let unpinned = |source: &SourceRef| {
            Some(Unpinned { why: self.should_pin(source, usages)?.err()?, source: source.clone() })
        };
        sources.into_iter().filter_map(unpinned).collect()
    }

    #[must_use]
    pub fn on(&self, occasion: Occasion) -> Self {
        Self { occasion, ..self.clone() }
    }

    #[must_use]
    pub fn without_pins(&self, refused: &[Unpinned]) -> Self {
        Self { refused: [&self.refused, refused].concat(), ..self.clone() }
    }

    /// How `source` is followed, if it is. `visibility` is `None` while it does not exist.
    pub fn follows(
        &self,
        source: &SourceRef,
        usages: Option<&Usages>,
        visibility: Option<Visibility>,
    ) -> Option<Followed> {
        let usage = usages.and_then(|usages| usages.get(source));
        // Pods stay on its snapshot until a rollout takes the pin off, whatever the source says of itself.
        let is_pinned = visibility == Some(Visibility::Hidden) && self.pins.has(source);
        let visibility = if is_pinned { Some(Visibility::Plain) } else { visibility };
        let followed = self.interests.iter().filter_map(|interest| interest.follows(source, usage, visibility));
        let comes_with_promotion = |followed: &Followed| {
            let copy = SourceRef::new(source.kind, &format!("{}-primary", source.name()));
            !self.is_in_place(source, &followed.keys)
                || copy.zip(usages).is_some_and(|(copy, it)| it.get(&copy).is_some())
        };
        followed.reduce(Followed::and).filter(|followed| !(self.is_flaggers_primary && comes_with_promotion(followed)))
    }

    /// The sources that it names exactly.
    pub fn named(&self) -> impl Iterator<Item = &SourceRef> {
        self.interests.iter().flat_map(Interest::named)
    }

    /// Its patterns: the annotation, the pattern as it is matched, and the keys.
    pub fn patterns(&self) -> impl Iterator<Item = (&'static str, String, &KeySet)> {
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

/// A default that a kind cannot obey must not hold all workloads of that kind.
fn as_obeyed(default: Trigger, kind: &Kind, referrers: &[Annotated]) -> Trigger {
    match default {
        Trigger::RestartAt if *kind != ROLLOUT && referrers.is_empty() => Trigger::Rollout,
        Trigger::Sync if kind.is_batch() => Trigger::Rollout,
        trigger => trigger,
    }
}

/// Each owner's value for a setting: its own, or else the holder's, or else the default.
fn each<T: Clone>(
    owners: &[&Declared],
    holder: &Declared,
    pick: impl Fn(&Settings) -> Option<T>,
    default: Option<T>,
) -> Vec<T> {
    let inherited = holder.setting(&pick).or(default);
    owners.iter().filter_map(|owner| owner.setting(&pick).or_else(|| inherited.clone())).collect()
}

fn strictest<T: Ord + Default>(values: Vec<T>) -> T {
    values.into_iter().max().unwrap_or_default()
}

/// The trigger that all owners allow and, if they asked for what cannot be done, why not.
fn agree(holder: &Workload, referrers: &[Annotated], triggers: &[Trigger]) -> (Trigger, Option<String>) {
    let others = triggers.iter().copied().filter(|trigger| *trigger != Trigger::RestartAt).max();
    let obstacle = match others {
        Some(Trigger::Sync) if holder.id.kind.is_batch() => {
            return (Trigger::Sync, Some(format!("{TRIGGER}: sync cannot start a Job; use manual")));
        }
        Some(trigger) if !triggers.contains(&Trigger::RestartAt) => return (trigger, None),
        Some(_) => format!("needs every Rollout that refers to {} to agree", holder.id),
        None if *holder.id.kind == ROLLOUT => return (Trigger::RestartAt, None),
        None if referrers.is_empty() => format!("is for Argo Rollouts, and none refers to {}", holder.id),
        None if holder.status.replicas > 0 => format!("would miss the pods of {} itself; scale it to 0", holder.id),
        None => return (Trigger::RestartAt, None),
    };
    (others.unwrap_or_default(), Some(format!("{TRIGGER}: restart-at {obstacle}")))
}
