//! Who the changes concern, and what becomes of each. It reads the cluster by a survey.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use serde::Serialize;

use super::{
    change::Change,
    fate::{Case, Fate, NOT_FOLLOWED, Outlook},
};
use crate::{
    cli::{
        area::Area,
        arguments::Named,
        finder::Finder,
        forbidden::Forbidden,
        selection::Selection,
        survey::{Survey, Surveyor},
    },
    cluster::{
        client::{Api, Query, Resource, obstacles},
        own::{lease, secret},
    },
    model::{
        policy::Method,
        restart::{HoldKind, Stage},
        schedule::{Obstacles, forecast},
        source::{HashingKey, SourceKind},
        workload::kind::DEPLOYMENT,
    },
};

#[derive(Default)]
pub struct Impact {
    /// Each with the place of its change among all.
    pub effects: Vec<(usize, Effect)>,
    pub warnings: BTreeSet<String>,
    pub not_seen: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Restart,
    Held,
    None,
}

/// What one change does to one workload, or to whatever else has pods that use the source.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Effect {
    pub namespace: String,
    pub workload: String,
    pub outcome: Outcome,
    /// How it restarts, at once or when the hold lifts.
    pub method: Option<Method>,
    /// Empty if it waits for nobody, and nobody waits for it.
    pub stages: Vec<Stage>,
    pub pinned: bool,
    pub has_pods: bool,
    pub hold: Option<HoldKind>,
    /// When the hold ends, if it ends by the clock.
    pub until: Option<jiff::Timestamp>,
    /// Why it is held, or does not restart.
    pub reason: Option<String>,
}

/// A survey, with what a restart depends on and a survey does not tell.
struct Look {
    survey: Survey,
    frozen: BTreeSet<String>,
}

impl Impact {
    pub async fn of(finder: &Finder, changes: &[Change], system: &str) -> anyhow::Result<Self> {
        let (api, mut impact) = (&finder.api, Self::default());
        if changes.is_empty() {
            return Ok(impact);
        }
        let key = Forbidden::ignore(secret::read::<HashingKey>(api, system).await)?.flatten();
        let pinnable = Forbidden::ignore(lease::pinnable(api, system).await)?.unwrap_or_default();
        let is_all_frozen = Area::read(api, Some(system)).await?.frozen.contains(system);
        let mut looks = Vec::new();
        for namespace in impact.where_to_look(finder, changes).await? {
            looks.extend(impact.look(finder, namespace, changes, system).await?);
        }

        let mut outlooks = Vec::new();
        for Look { survey, frozen } in &looks {
            for case in survey.subjects.iter().filter_map(|subject| Case::of(subject, changes, survey.now)) {
                let (group, home) = (&case.subject.group, &*case.subject.group.id().namespace);
                let frozen = frozen.contains(home).then_some(home).or(is_all_frozen.then_some(system)).map(Arc::from);
                let of_its_own = Forbidden::ignore(obstacles::of(api, group).await)?.unwrap_or_default();
                outlooks.push((case.outlook(key.as_ref(), pinnable, Obstacles { frozen, ..of_its_own }), case));
            }
        }
        let prospects: Vec<_> =
            outlooks.iter().filter_map(|(outlook, case)| case.prospect(outlook.as_ref()?)).collect();
        let now = looks.iter().map(|look| look.survey.now).max().unwrap_or_default();
        let stages: HashMap<_, _> = prospects.iter().map(|it| it.group.id()).zip(forecast(&prospects, now)).collect();
        for (outlook, case) in &outlooks {
            impact.add(case, outlook.as_ref(), stages.get(case.subject.group.id()).map_or(&[], Vec::as_slice));
        }
        looks.iter().for_each(|look| impact.add_other_consumers(&look.survey, changes));
        Ok(impact)
    }

    /// The namespaces of the changes, or `None` for all at once. That takes fewer requests if there are several, and
    /// is the only way to find the workloads that follow a source from another namespace.
    async fn where_to_look<'a>(
        &mut self,
        finder: &Finder,
        changes: &'a [Change],
    ) -> anyhow::Result<BTreeSet<Option<&'a str>>> {
        let each: BTreeSet<_> = changes.iter().map(|change| Some(&*change.namespace)).collect();
        if each.len() == 1 && !finder.dialect.cross_namespace {
            return Ok(each);
        }
        let sources = SourceKind::CORE.map(Resource::source);
        for resource in [Resource::NAMESPACES, Resource::workload(&DEPLOYMENT)].into_iter().chain(sources) {
            if !may_list(&finder.api, resource, None).await? {
                let note = format!(
                    "you are not allowed to list {resource} in all namespaces, so workloads in other namespaces \
                         are left out"
                );
                self.not_seen.extend(finder.dialect.cross_namespace.then_some(note));
                return Ok(each);
            }
        }
        Ok([None].into())
    }

    /// `None` for a namespace that does not exist, as when the same files create it.
    async fn look(
        &mut self,
        finder: &Finder,
        namespace: Option<&str>,
        changes: &[Change],
        system: &str,
    ) -> anyhow::Result<Option<Look>> {
        let area = Area::read(&finder.api, namespace).await?;
        if let Err(absent) = area.check_exists() {
            self.warnings.insert(absent.to_string());
            return Ok(None);
        }
        // Naming a source brings its consumers that are no workloads. A survey takes only one that it can find.
        let mut selection = Selection::default();
        for kind in SourceKind::CORE {
            let here = changes.iter().filter(|it| it.source.kind == kind && area.includes(&it.namespace));
            let names: BTreeSet<_> = here.filter(|it| it.live.is_some()).map(|it| it.source.name()).collect();
            if !names.is_empty() && may_list(&finder.api, Resource::source(kind), namespace).await? {
                let with_kind = |name: &str| Named { kind: kind.as_str().to_owned(), name: name.to_owned() };
                selection.names.extend(names.into_iter().map(with_kind));
            }
        }
        let mut surveyor = Surveyor::new(finder, namespace, system, &selection);
        let survey = surveyor.take().await?;
        self.warnings.extend(survey.warnings.iter().cloned());
        self.not_seen.extend(surveyor.forbidden.note());
        Ok(Some(Look { survey, frozen: area.frozen }))
    }

    fn add(&mut self, case: &Case, outlook: Option<&Outlook>, stages: &[Stage]) {
        let subject = case.subject;
        for concern in &case.concerns {
            let unaffected = Effect {
                pinned: subject.group.holder.marks.pins.read().has(&concern.source),
                has_pods: !subject.has_no_pods(),
                ..Effect::none(&subject.group.id().namespace, subject.name(), None)
            };
            let method = outlook.map(|outlook| outlook.decision.method);
            let takes_a_turn = outlook.is_some_and(|outlook| case.takes_a_turn(concern, outlook));
            let stages = if takes_a_turn { stages.to_vec() } else { Vec::new() };
            let effect = match case.fate(concern, outlook) {
                Fate::Restarts => Effect { outcome: Outcome::Restart, method, stages, ..unaffected },
                Fate::Held(hold) => {
                    let (reason, until, hold) = (Some(hold.to_string()), hold.until(), Some(hold.kind()));
                    Effect { outcome: Outcome::Held, method, stages, hold, until, reason, ..unaffected }
                }
                Fate::Stays(why) => {
                    let missing = case.missing(concern).filter(|_| !unaffected.pinned);
                    let warning = missing.map(|missing| format!("; new pods cannot start while {missing}"));
                    Effect { reason: Some(why + &warning.unwrap_or_default()), ..unaffected }
                }
            };
            self.effects.push((concern.index, effect));
        }
    }

    /// Those that only their pods show: bare pods, and workloads to whose pods a webhook adds the source.
    fn add_other_consumers(&mut self, survey: &Survey, changes: &[Change]) {
        let known = self.effects.iter().map(|(index, it)| (*index, it.namespace.clone(), it.workload.clone()));
        let mut known: HashSet<_> = known.collect();
        for (index, change) in changes.iter().enumerate() {
            let mut instances = survey.instances.iter();
            let instance = instances.find(|it| it.namespace == change.namespace && it.name == change.source);
            for consumer in instance.into_iter().flat_map(|instance| &instance.consumers) {
                if known.insert((index, change.namespace.clone(), consumer.name.clone())) {
                    let reason = Some(NOT_FOLLOWED.to_owned());
                    self.effects.push((index, Effect::none(&change.namespace, consumer.name.clone(), reason)));
                }
            }
        }
    }
}

impl Effect {
    fn none(namespace: &str, workload: String, reason: Option<String>) -> Self {
        Self {
            namespace: namespace.to_owned(),
            workload,
            outcome: Outcome::None,
            method: None,
            stages: Vec::new(),
            pinned: false,
            has_pods: true,
            hold: None,
            until: None,
            reason,
        }
    }
}

async fn may_list(api: &Api, resource: Resource, namespace: Option<&str>) -> anyhow::Result<bool> {
    Ok(Forbidden::ignore(api.resource_version(resource.within(namespace), Query::default()).await)?.is_some())
}
