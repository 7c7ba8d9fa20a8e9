//! How today's sources differ from what a workload's pods run, or from one of its revisions.

use anyhow::Context as _;

use super::snapshots::{Contents, remark_on_unpinned, running};
use crate::{
    cli::{
        area::Area,
        arguments::Named,
        finder::Finder,
        forbidden::Forbidden,
        output::print,
        selection::Selection,
        survey::{Followed, Subject, Surveyor},
    },
    cluster::client::Api,
    model::{
        annotation::PIN,
        source::{KeySet, Pin, SourceRef},
        text::{self, list},
        workload::Revision,
    },
};

pub async fn run(
    finder: &Finder,
    workload: &Named,
    revision: Option<i64>,
    namespace: Option<&str>,
    system: &str,
) -> anyhow::Result<()> {
    let selection = Selection::one(workload);
    let survey = Surveyor::new(finder, namespace, system, &selection).take().await?;
    survey.check_followed(&selection)?;
    let Some((subject, followed)) = survey.followed().next() else { return Ok(()) };

    let namespace = &*subject.group.id().namespace;
    let mut diff = Diff { api: &finder.api, namespace, lines: Vec::new(), remarks: Vec::new() };
    match revision {
        None => against_pods(&mut diff, subject, followed).await?,
        Some(number) => {
            let area = Area::read(&finder.api, Some(namespace)).await?;
            let (named, group) = finder.find(workload, &area, &mut Forbidden::default()).await?;
            against_revision(&mut diff, followed, &finder.revisions(&named, &group).await?, number).await?;
        }
    }
    diff.lines.iter().try_for_each(print)?;
    diff.remarks.iter().for_each(|remark| eprintln!("{remark}"));
    Ok(())
}

struct Diff<'a> {
    api: &'a Api,
    namespace: &'a str,
    lines: Vec<String>,
    remarks: Vec<String>,
}

impl Diff<'_> {
    /// Compares these `keys` of a snapshot with today's. `whose` says where that snapshot is in use.
    async fn add(&mut self, source: &SourceRef, keys: &KeySet, pin: Pin, whose: &str) -> anyhow::Result<()> {
        match Contents::read(self.api, self.namespace, source, pin).await? {
            Some(contents) => self.lines.extend(contents.diff(source, keys, whose)),
            None => {
                self.remarks.push(format!("the snapshot of {source} {whose} is gone, so there is nothing to compare"))
            }
        }
        Ok(())
    }
}

async fn against_revision(
    diff: &mut Diff<'_>,
    followed: &Followed,
    revisions: &[Revision],
    number: i64,
) -> anyhow::Result<()> {
    let retained = || list(revisions.iter().rev().map(|revision| revision.number));
    let revision = revisions.iter().find(|revision| revision.number == number);
    let pins = revision.with_context(|| format!("there is no revision {number}; there is {}", retained()))?.pins();
    anyhow::ensure!(!pins.is_empty(), "revision {number} has no snapshots, so there is nothing to compare; see {PIN}");
    for (source, pin) in pins.iter() {
        if followed.hidden.contains(source) {
            diff.remarks.push(format!("you are not allowed to read {source}, so that is left out"));
        } else {
            let keys = followed.reading.0.get(source).map_or(KeySet::ALL, |it| it.followed.keys.clone());
            diff.add(source, &keys, pin, &format!("in revision {number}")).await?;
        }
    }
    if diff.lines.is_empty() && diff.remarks.is_empty() {
        diff.remarks.push(format!("no followed data in the snapshots of revision {number} differs from today's"));
    }
    let unpinned = list(followed.reading.0.keys().filter(|source| !pins.has(source)));
    diff.remarks
        .extend((!unpinned.is_empty()).then(|| format!("it has no snapshot of {unpinned}, so that is left out")));
    Ok(())
}

async fn against_pods(diff: &mut Diff<'_>, subject: &Subject, followed: &Followed) -> anyhow::Result<()> {
    for (source, observed) in &followed.reading.0 {
        let running = running(subject, followed, source);
        diff.remarks.extend(remark_on_unpinned(followed, source).filter(|_| running.is_empty()));
        for (pin, pods) in running {
            let whose = if pods.is_empty() { "for new pods".to_owned() } else { format!("in {}", text::pods(pods)) };
            diff.add(source, &observed.followed.keys, pin, &whose).await?;
        }
    }
    let Diff { lines, remarks, .. } = diff;
    let Followed { hidden, standing, .. } = followed;
    remarks.extend(
        (!hidden.is_empty()).then(|| format!("you are not allowed to read {}, so that is left out", list(hidden))),
    );
    if !standing.unpinned_pods.is_empty() {
        remarks.push(format!("{} got no snapshot, so that is left out", text::pods(&standing.unpinned_pods)));
    }
    if subject.pods.is_none() {
        remarks
            .push("its pods could not be listed, so this is what new pods get, and older ones are left out".to_owned());
    }
    if lines.is_empty() && remarks.is_empty() {
        remarks.push(match &*standing.old_pods {
            [] => format!("{}: no followed data differs from today's", subject.name()),
            old => format!(
                "no snapshot shows the older data in {}; that needs {PIN}",
                text::pods(old.iter().map(|pod| &pod.name))
            ),
        });
    }
    remarks.extend(subject.group.holder.marks.held().map(|held| format!("held ({}) as {}", held.hold, held.hash)));
    Ok(())
}
