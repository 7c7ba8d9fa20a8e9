//! `restamp explain`: what is followed, what changed, and what happens next.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    arguments::{Named, Namespace},
    finder::{self, Finder, Forbidden},
    output::{self, print, relative},
};
use crate::{
    app::flags::SystemNamespace,
    cluster::{
        client::{Query, Resource, fetch::fetch},
        own::secret,
    },
    model::{
        annotation::{AUTO, ENABLED, SOURCES},
        decide::{Decision, Reading, Verdict, Wanted},
        group::{Group, Restart},
        json::Lenient,
        policy::{self, Need, Policy, Scope},
        report::{State, change},
        source::{HashingKey, Source, SourceKind, SourceRef, Visibility},
        text::list,
    },
};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The workload, such as deploy/web
    #[arg(value_name = "KIND/NAME")]
    workload: Named,
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    system: SystemNamespace,
}

/// The sources, as far as the caller may read them.
struct Look {
    reading: Reading,
    unreadable: Vec<SourceKind>,
    /// `None` without the key or without some source.
    decision: Option<Decision>,
}

pub async fn run(finder: &Finder, arguments: &Arguments) -> anyhow::Result<()> {
    let mut forbidden = Forbidden::default();
    let (named, group) =
        finder.find(&arguments.workload, arguments.namespace.resolve(&finder.api), &mut forbidden).await?;
    let mut lines = vec![("Workload", format!("{} in {}", named.id(), named.id().namespace))];
    if !group.referrers.is_empty() {
        let referrers = list(group.referrers.iter().map(|referrer| referrer.id()));
        lines.push(("Template", format!("in {}, for {referrers}", group.id())));
    }
    match finder::policy(&group) {
        Some(policy) => {
            let look = look(finder, &group, &policy, &arguments.system.name, &mut forbidden).await?;
            lines.push(("Trigger", policy.trigger().to_string()));
            lines.extend(follows(&group, &look).into_iter().map(|line| ("Follows", line)));
            lines.extend(story(&group, &look));
        }
        None if group.members().any(|member| member.declared.disabled) => {
            lines.push(("Follows", format!("nothing: it has {ENABLED}: false")))
        }
        None => lines.push(("Follows", format!("nothing: opt in with {AUTO}: \"true\", or with {SOURCES}"))),
    }
    lines.extend(group.members().flat_map(|member| member.problems()).map(|problem| ("Problem", problem.message)));
    lines.extend(
        forbidden
            .note()
            .map(|note| ("Not seen", format!("{note}, so a change shows only once restamp has acted on it"))),
    );

    let mut previous = "";
    for (label, text) in lines {
        let heading =
            if std::mem::replace(&mut previous, label) == label { String::new() } else { format!("{label}:") };
        print(format!("{heading:<14}{text}"))?;
    }
    Ok(())
}

async fn look(
    finder: &Finder,
    group: &Group,
    policy: &Policy,
    system: &str,
    forbidden: &mut Forbidden,
) -> anyhow::Result<Look> {
    let namespace = &*group.id().namespace;
    let (mut catalog, mut unreadable) = (BTreeMap::new(), Vec::new());
    for kind in SourceKind::CORE {
        let listed = finder.api.list(Resource::source(kind).within(Some(namespace)), Query::METADATA, |object| {
            let source = object.text("metadata.name").and_then(|name| SourceRef::new(kind, name));
            catalog.extend(
                source.map(|source| (source, policy::visibility(&finder.dialect, |key| object.annotation(key)))),
            );
        });
        if forbidden.allow(Resource::source(kind), listed.await)?.is_none() {
            unreadable.push(kind);
        }
    }
    let (scope, mut fetched) = (Scope { dialect: finder.dialect, ..Scope::default() }, Vec::new());
    for source in Wanted::of(group, policy, &catalog).sources {
        let found = forbidden
            .allow(Resource::source(source.kind), fetch(&finder.api, &scope, namespace, &source, |_| false).await)?
            .map(|answer| answer.source);
        unreadable.extend(found.is_none().then_some(source.kind));
        // Taken as present, so that it is listed with the annotation that asks for it.
        let assumed = || Some(Arc::new(Source::default().described(Visibility::Matched, &Value::Null)));
        fetched.push((source, found.unwrap_or_else(assumed)));
    }
    let reading = Reading::new(group, policy, &fetched);
    let key = forbidden.allow("restamp's key", secret::read::<HashingKey>(&finder.api, system).await)?.flatten();
    let is_whole = reading.0.keys().all(|source| !unreadable.contains(&source.kind));
    let decision = key.filter(|_| is_whole).and_then(|key| Decision::new(&group.holder, policy, &reading, &key).ok());
    Ok(Look { reading, unreadable, decision })
}

fn follows(group: &Group, look: &Look) -> Vec<String> {
    let record = group.record();
    let rows = look.reading.0.iter().filter_map(|(source, observed)| {
        let is_recorded = record.as_ref().is_none_or(|record| record.sources.contains_key(source));
        let condition = match (&observed.found, &look.decision) {
            _ if look.unreadable.contains(&source.kind) => is_recorded.then_some("")?,
            (None, _) if observed.followed.need == Need::Incidental => return None,
            _ if !is_recorded => "not in the record: just added, or outside restamp's scope",
            (None, _) => "absent",
            (_, Some(decision)) if decision.changed.contains(source) => "changed",
            _ => "",
        };
        Some(vec![
            source.to_string(),
            observed.followed.keys.to_string(),
            format!("by {}", observed.followed.by),
            condition.to_owned(),
        ])
    });
    let lines = output::table(&rows.collect::<Vec<_>>());
    if lines.is_empty() { vec!["no source at present".to_owned()] } else { lines }
}

fn story(group: &Group, look: &Look) -> Vec<(&'static str, String)> {
    let (state, _) = State::of(group, Timestamp::now());
    let last = group.record().and_then(|record| record.last).map_or_else(
        || "none so far".to_owned(),
        |last| {
            format!(
                "{} ({}), for {}",
                last.at,
                relative(last.at),
                if last.cause.is_empty() { "an earlier change".to_owned() } else { list(&last.cause) }
            )
        },
    );
    let mut lines = vec![("Last restart", last), ("State", output::paint(state.as_str(), state))];

    let unsettled =
        look.decision.as_ref().filter(|decision| matches!(decision.verdict(), Verdict::Stale | Verdict::Blocked));
    let next = if let Some(Restart::Starting(_)) = Restart::of(group, Timestamp::now()) {
        "restamp has begun the restart and finishes it; if it does not, see its Events".to_owned()
    } else if let Some(pending) = group.holder.marks.held() {
        lines.push(("Change", format!("{} (hash {})", pending.change, pending.hash)));
        lines.push(("Held", format!("{}: {} (since {})", pending.hold, pending.reason, pending.since)));
        match (state, pending.next_attempt) {
            (State::Blocked, _) => "nothing until that is mended; then it restarts if its data has changed".to_owned(),
            (State::AwaitingApproval, _) => "it restarts once it is approved".to_owned(),
            (_, Some(time)) => {
                format!("restamp tries again at {time} ({}); `restamp approve` restarts it now", relative(time))
            }
            (_, None) => "it restarts when the hold lifts; `restamp approve` restarts it now".to_owned(),
        }
    } else if let Some(decision) = unsettled {
        lines.push(("Change", format!("{} (hash {})", change::found_by(decision, &look.reading, &[]), decision.hash)));
        "restamp acts once the change has settled; if it does not, see whether it is running".to_owned()
    } else {
        match state {
            State::Unrecorded => "restamp adopts it, with no restart; if it does not, see whether it is running and has this namespace in scope",
            State::Rolling => "its own controller is replacing the pods",
            State::AwaitingPromotion => "promote the Rollout; until then its stable pods serve the old config",
            State::AwaitingDeletion => "delete the old pods, or lower the partition; until then they keep the old config",
            State::Failed => "find out why the new pods are not ready; mending or reverting the source restarts it",
            _ => "nothing, until followed data changes",
        }
        .to_owned()
    };
    lines.extend(group.holder.marks.stored().newer().map(|newer| ("Problem", newer.to_string())));
    lines.push(("Next", next));
    lines
}
