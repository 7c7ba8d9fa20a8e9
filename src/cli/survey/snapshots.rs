//! Checking that the snapshots which a template pins hold what their names say, and were there for its pods. restamp may
//! be down, or not have looked.

use jiff::Timestamp;

use super::sources::{self, Sources};
use crate::model::{
    decide::Fetched,
    freshness::{may_have_missed, may_have_read},
    group::Group,
    pin::{Claim, Verdict},
    policy::Method,
    record::Forgery,
    report::{OldPod, Standing, State},
    source::{HashingKey, Pin, Pins, SourceRef},
    text,
    workload::{Pod, Progress},
};

/// Each snapshot that needs checking, and its source. restamp has checked those that were there when it last stamped
/// the template, and they are immutable.
pub fn to_read(group: &Group, pins: &Pins, sources: &Sources) -> Vec<SourceRef> {
    let rollout = group.last_restart().filter(|it| it.method == Some(Method::Rollout));
    let checked = rollout.map_or(group.holder.workload.created, |rollout| rollout.at);
    let is_checked = |source, pin: Pin| {
        let outline = sources.outline(&sources::address(&group.id().namespace, &pin.target(source)));
        outline.is_some_and(|it| pin != Pin::Absent && it.created <= checked)
    };
    let unchecked = pins.iter().filter(|(source, pin)| !is_checked(source, *pin));
    unchecked.flat_map(|(source, pin)| [source.clone(), pin.target(source)]).collect()
}

/// Without the key, a forgery shows only while its source is as the record has it. Nothing is current otherwise.
pub fn forgeries(group: &Group, pins: &Pins, sources: &Sources, key: Option<&HashingKey>) -> Vec<Forgery> {
    let namespace = &*group.id().namespace;
    let read = |name: &SourceRef| sources.get(&sources::address(namespace, name)).ok().flatten();
    let check = |(source, pin): (&SourceRef, Pin)| {
        let (data, today) = (read(&pin.target(source))?, read(source));
        let claim = Claim { namespace, source, pin, data: &data, key };
        let is_forged = match claim.verdict() {
            Verdict::Unproven => {
                today.as_ref().is_some_and(|today| claim.is_refuted_by_source(today))
                    || group.record().is_some_and(|record| claim.is_refuted_by_record(record, today.as_deref()))
            }
            verdict => verdict == Verdict::Forged,
        };
        is_forged.then(|| Forgery { source: source.clone(), pin, since: data.created, until: None })
    };
    pins.iter().filter_map(check).collect()
}

/// Those that are gone, and that only the record shows.
pub fn ended_forgeries(group: &Group, sources: &Sources, now: Timestamp) -> Vec<Forgery> {
    let created = |name| sources.outline(&sources::address(&group.id().namespace, &name)).map(|it| it.created);
    let stored = group.record().into_iter().flat_map(|record| &record.forgeries);
    stored.filter_map(|forgery| forgery.ended(created(forgery.name()), now)).collect()
}

/// Has each forgery count as a snapshot that is gone, as it does for restamp.
pub fn disown(forgeries: &[Forgery], fetched: &mut Vec<Fetched>) {
    for name in forgeries.iter().map(Forgery::name) {
        fetched.retain(|(other, _)| *other != name);
        fetched.push((name, None));
    }
}

/// The standing, with the pods that may have read a forgery among the old ones.
pub fn heed_forgeries(forgeries: &[Forgery], pods: &[Pod], mut standing: Standing) -> Standing {
    for forgery in forgeries {
        let readers: Vec<_> = pods.iter().filter(|pod| may_have_read(pod, forgery)).collect();
        let why = format!(
            "may have read forged data, because another object took the name of the snapshot {}; restamp replaces such \
             pods if it is running",
            forgery.name()
        );
        doubt(&mut standing, &readers, &forgery.source, State::MayBeStale, &why);
    }
    standing
}

/// The same for those that may have started while a snapshot was deleted.
pub fn heed_deletions(group: &Group, pins: &Pins, sources: &Sources, pods: &[Pod], mut standing: Standing) -> Standing {
    for (source, pin) in pins.present() {
        let snapshot = pin.target(source);
        let Ok(found) = sources.get_or_outline(&sources::address(&group.id().namespace, &snapshot)) else { continue };
        let created = found.map(|it| it.created);
        let early: Vec<_> = pods.iter().filter(|pod| may_have_missed(pod, &snapshot, created)).collect();
        let (state, advice) = if group.progress() == Progress::Rolling || early.iter().all(|pod| pod.is_terminating()) {
            (State::Rolling, "wait for the new pods")
        } else {
            (State::MayBeStale, "use `kubectl delete pod` while restamp is running")
        };
        let why =
            format!("may have started without {source}, because it is optional and its snapshot was deleted; {advice}");
        doubt(&mut standing, &early, source, state, &why);
    }
    standing
}

/// `state` and `why` count only if the workload is otherwise current.
fn doubt(standing: &mut Standing, pods: &[&Pod], source: &SourceRef, state: State, why: &str) {
    for Pod { name, .. } in pods {
        match standing.old_pods.iter_mut().find(|old| old.name == *name) {
            Some(old) if old.sources.contains(source) => {}
            Some(old) => old.sources.push(source.clone()),
            None => standing.old_pods.push(OldPod { name: name.clone(), sources: vec![source.clone()] }),
        }
    }
    if standing.state == State::Current && !pods.is_empty() {
        standing.state = state;
        standing.reason = format!("{} {why}", text::pods(pods.iter().map(|pod| &pod.name)));
    }
}
