//! `--wait`: following the restarts that an approval has let through.

use std::collections::{HashMap, HashSet};

use anyhow::bail;

use crate::{
    cli::{
        output::print,
        poll::Poll,
        survey::{Followed, Subject, Survey, Surveyor},
    },
    model::{
        report::State,
        source::ConfigHash,
        text,
        workload::{Pod, WorkloadId},
    },
};

/// Takes each out of `approved` once its restart has gone as far as it goes by itself.
pub async fn follow(surveyor: &mut Surveyor<'_>, approved: &mut HashMap<WorkloadId, ConfigHash>) -> anyhow::Result<()> {
    let (mut shown, mut poll) = (HashMap::new(), Poll::default());
    loop {
        let survey = poll.patiently(async || surveyor.take().await).await?;
        poll.line.show("");
        let followed: HashSet<_> = survey.followed().map(|(subject, _)| subject.group.id()).collect();
        if let Some(id) = approved.keys().find(|id| !followed.contains(id)) {
            let id = survey.name_in(&id.namespace, id);
            bail!("{id} is gone or no longer followed, so its pods may not have been restarted");
        }
        for (subject, followed) in survey.followed() {
            let (id, name) = (subject.group.id(), survey.name_of(subject));
            let Some(hash) = approved.get(id) else { continue };
            let (progress, is_over) = progress(subject, followed, *hash, &survey)?;
            if shown.insert(id.clone(), progress.clone()).as_ref() != Some(&progress) {
                print(format!("{name}: {progress}"))?;
            }
            if is_over {
                approved.remove(id);
            }
        }
        if approved.is_empty() {
            return Ok(());
        }
    }
}

/// In words, and whether it is over.
fn progress(
    subject: &Subject,
    followed: &Followed,
    approved: ConfigHash,
    survey: &Survey,
) -> anyhow::Result<(String, bool)> {
    let (group, name) = (&subject.group, survey.name_of(subject));
    let last = group.last_restart();
    let has_begun = last.is_some_and(|last| last.is_for(approved)) || group.is_evicting();
    let is_old = |pod: &&Pod| pod.is_terminating() && followed.standing.old_pods.iter().any(|old| old.name == pod.name);
    let terminating: Vec<_> = subject.pods.iter().flatten().filter(is_old).map(|pod| &pod.name).collect();
    let (updated, wanted) = (group.count(|status| status.updated), group.count(|status| status.replicas));
    let state = State::of_last_restart(group, survey.now);
    Ok(match (group.holder.marks.held(), state) {
        (Some(held), _) if held.hash == approved => (format!("waiting for restamp ({})", held.hold), false),
        _ if !has_begun && last.is_some_and(|last| last.undoes.is_some()) => {
            bail!(
                "the rollout of {name} has failed, and restamp has undone it; see `restamp explain {}`",
                name.as_arguments()
            )
        }
        (Some(later), _) if !has_begun => bail!("{name} changed again and was not restarted: {}", later.change),
        (None, _) if !has_begun => bail!("{name} was not restarted: the change is no longer pending"),
        (_, State::Failed | State::Stuck) => {
            bail!("the rollout of {name} has failed; see `restamp explain {}`", name.as_arguments())
        }
        (_, State::Rolling) if group.is_evicting() => ("rolling: restamp is evicting the old pods".to_owned(), false),
        (_, State::Rolling) => (format!("rolling: {updated} of {wanted} pods are of the newest revision"), false),
        (_, State::AwaitingPromotion | State::AwaitingDeletion) => (format!("restarted, and {state}"), true),
        _ if !terminating.is_empty() => {
            (format!("rolling: waiting for {} to terminate", text::pods(terminating)), false)
        }
        _ => ("restarted".to_owned(), true),
    })
}
