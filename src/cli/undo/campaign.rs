//! What one run of `restamp undo` has done so far, and what it does about each new look.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use futures::{StreamExt as _, stream};
use tokio::time::Instant;

use super::{
    flags::Arguments,
    followers::{Follower, Meant},
    halt,
    material::Material,
    outcome,
    refusal::Refusal,
    take_back::{Order, Taken, Why},
    tally::Tally,
    writer::Writer,
};
use crate::{
    cli::{
        finder::CONCURRENT_WRITES,
        naming::Name,
        output::print,
        survey::{Subject, Survey},
    },
    cluster::client::Api,
    model::{
        group::unpinned_changes,
        report::Exposure,
        source::{Pins, SourceKind},
        text::list,
        workload::WorkloadId,
    },
};

/// For a workload that changes between the look and the write.
const ATTEMPTS: u8 = 3;
const ABOUT_IMAGES: &str = "Helm, Argo CD or Flux deploys the newer image again with its next upgrade, sync or self-heal, on the good \
     config. Any other new image gets the latest config, so revert both the image and the config in Git or your \
     chart.";

pub struct Campaign<'a> {
    api: &'a Api,
    arguments: &'a Arguments,
    writer: Writer<'a>,
    meant: Meant,
    /// The followers that need no further halt from this run, though it may have been refused.
    halted: HashSet<WorkloadId>,
    /// Those whose halt restamp has yet to store.
    halting: BTreeMap<WorkloadId, Name>,
    /// The followers whose fate is decided. One that is halted is not, until the halt is stored.
    decided: HashSet<WorkloadId>,
    /// Those that are to go back, each with the attempts so far.
    queued: BTreeMap<WorkloadId, (Why, u8)>,
    /// With `--wait`, those whose pods are on their way to these pins, and since when.
    going: BTreeMap<WorkloadId, (Name, Pins, Instant)>,
    pub tally: Tally,
}

impl<'a> Campaign<'a> {
    /// `survey` is the first look, which says what the caller means.
    pub fn new(api: &'a Api, arguments: &'a Arguments, survey: &Survey) -> Self {
        let why = if arguments.selection.names.is_empty() { Why::Matched } else { Why::Named };
        let selected = survey.subjects.iter().filter(|subject| subject.is_selected);
        let queued = selected.map(|subject| (subject.group.id().clone(), (why, 0))).collect();
        let mut tally = Tally::default();
        for instance in &survey.instances {
            for consumer in instance.consumers.iter().filter(|consumer| consumer.followed.is_none()) {
                let warning = format!("restamp does not follow {} for it, and so leaves it as it is", instance.name);
                tally.warn(survey.name_in(&instance.namespace, &consumer.name), warning);
            }
        }
        let (writer, meant) = (Writer::new(api, arguments.dry_run), Meant::of(survey));
        let (halted, halting, decided, going) = Default::default();
        Self { api, arguments, writer, meant, halted, halting, decided, queued, going, tally }
    }

    /// Returns whether it has more to write, which takes another look.
    pub async fn advance(&mut self, survey: &Survey, began: Instant) -> anyhow::Result<bool> {
        let followers = self.meant.followers(survey);
        // restamp may have restarted one since the look, so only the next can tell who has got the change.
        if self.halt(survey, &followers).await && !self.arguments.dry_run {
            return Ok(true);
        }
        let subjects = survey.subjects.iter().map(|subject| (subject.group.id(), subject)).collect();
        self.check_pods(&subjects, began);
        self.halting.retain(|id, _| followers.contains_key(id));
        for follower in followers.values() {
            self.decide(survey, follower);
        }
        self.take_back(survey, &subjects).await?;
        Ok(!self.queued.is_empty())
    }

    /// Those that `--wait` is waiting for.
    pub fn awaited(&self) -> BTreeSet<&Name> {
        self.going.values().map(|(name, ..)| name).chain(self.halting.values()).collect()
    }

    /// Returns whether there was any to halt.
    async fn halt(&mut self, survey: &Survey, followers: &BTreeMap<&WorkloadId, Follower<'_>>) -> bool {
        // One that has just been taken back is kept from the content by that.
        let is_due = |(id, follower): &(&&WorkloadId, &Follower)| {
            !follower.due.is_empty() && !self.decided.contains(**id) && !self.halted.contains(**id)
        };
        let due: Vec<_> = followers.iter().filter(is_due).map(|(_, follower)| follower).collect();
        let (api, Arguments { dry_run, wait, .. }) = (self.api, self.arguments);
        let request = async |follower| (follower, halt::request(api, follower, *dry_run).await);
        let mut answers = stream::iter(due.iter().copied()).map(request).buffered(CONCURRENT_WRITES);
        while let Some((Follower { subject, due, .. }, answer)) = answers.next().await {
            let (id, name) = (subject.group.id(), survey.name_of(subject));
            self.halted.insert(id.clone());
            if let Err(refusal) = answer {
                self.tally.refuse(name, refusal);
                continue;
            }
            let verb = if *dry_run { "would halt" } else { "halting" };
            say(format!("{name}: {verb} the change to {}", list(due.iter().map(|(source, _)| source))));
            if !survey.has_key && !wait && due.iter().any(|(source, _)| source.kind == SourceKind::Secret) {
                let warning = "without read access to the Secret restamp-key, this command cannot tell whether it \
                               already has the new value; --wait finds out, and undoes the change if so";
                self.tally.warn(name.clone(), warning.to_owned());
            }
            if let Some((source, _)) = due.iter().find(|(it, _)| !subject.group.holder.marks.pins.read().has(it)) {
                self.tally
                    .warn(name.clone(), format!("{source} is not pinned there, so any new pod still reads the change"));
            }
            let on_trial = subject.group.last_restart().filter(|last| last.is_on_trial() && !last.undo);
            if let Some((source, _)) = due.iter().find(|(it, _)| on_trial.is_some_and(|last| last.cause.contains(it))) {
                let warning = format!(
                    "it recently restarted for an earlier change to {source}; if that is bad too, run `restamp undo` \
                     on the workload"
                );
                self.tally.warn(name.clone(), warning);
            }
            self.halting.insert(id.clone(), name);
        }
        !due.is_empty()
    }

    fn decide(&mut self, survey: &Survey, follower: &Follower) {
        let (group, name) = (&follower.subject.group, survey.name_of(follower.subject));
        let (id, refusal) = (group.id(), follower.beyond_help());
        let is_halt_stored = follower.due.is_empty();
        let was_halting = is_halt_stored && self.halting.remove(id).is_some();
        let is_spared = refusal.is_none() && !follower.has(Exposure::Pinned) && !follower.has(Exposure::Undone);
        if (is_spared && !is_halt_stored) || !self.decided.insert(id.clone()) {
            return;
        }
        if follower.has(Exposure::Pinned) && follower.moved.is_none() {
            self.queued.entry(id.clone()).or_insert((Why::Exposed, 0));
        }
        if let Some(refusal) = refusal {
            self.tally.refuse(name, refusal);
        } else if self.queued.contains_key(id) {
            // What becomes of it is said when it is taken back.
        } else if follower.has(Exposure::Undone) {
            say(format!("{name} is back already"));
            self.follow(id, name, group.holder.marks.pins.read());
        } else if follower.has(Exposure::Spared) {
            say(format!("{name}{}", if was_halting { ": halted" } else { " is already halted" }));
        } else {
            let sources = list(follower.exposures.iter().map(|(source, _)| source));
            self.tally
                .skip(name, format!("the latest change to {sources} did not affect it, so there is nothing to undo"));
        }
    }

    async fn take_back(&mut self, survey: &Survey, subjects: &HashMap<&WorkloadId, &Subject>) -> anyhow::Result<()> {
        let Arguments { selection, to_revision, dry_run, .. } = self.arguments;
        let mut orders = Vec::new();
        for (id, (why, attempts)) in std::mem::take(&mut self.queued) {
            let Some(subject) = subjects.get(&id) else {
                self.tally.refuse(survey.name_in(&id.namespace, &id), Refusal::Gone);
                continue;
            };
            let (addressee, revision) = (subject.addressee(selection), to_revision.filter(|number| *number > 0));
            let name = survey.name_in(&id.namespace, addressee.id());
            orders.push((Order { name, group: &subject.group, addressee, why, revision }, attempts + 1));
        }
        let groups: Vec<_> = orders.iter().map(|(order, _)| order.group).collect();
        let material = Material::read(self.api, survey.namespace.as_deref(), &groups).await?;
        let (writer, mut has_images) = (&self.writer, false);
        let carry_out = async |(order, attempts): (Order<'_>, u8)| {
            let result = order.carry_out(&material, writer, *dry_run).await;
            (order.group.id().clone(), order.name, order.why, attempts, unpinned_changes(order.group), result)
        };
        let results: Vec<_> = stream::iter(orders).map(carry_out).buffered(CONCURRENT_WRITES).collect().await;
        for (id, name, why, attempts, unpinned, result) in results {
            match result {
                Ok(Taken { pins, line, image_changes }) => {
                    say(line);
                    has_images |= !image_changes.is_empty();
                    let whose =
                        if self.arguments.is_about_one_workload() { String::new() } else { format!("{name}: ") };
                    for change in image_changes {
                        say(format!("{whose}{change}"));
                    }
                    if !unpinned.is_empty() {
                        let warning = "has changed too, and is not pinned; if that is the problem, revert it";
                        self.tally.warn(name.clone(), format!("{} {warning}", list(unpinned)));
                    }
                    self.follow(&id, name, pins);
                }
                Err(Refusal::Outdated) if attempts < ATTEMPTS => drop(self.queued.insert(id, (why, attempts))),
                Err(refusal) if why == Why::Matched && refusal.is_nothing_to_undo() => {
                    self.tally.skip(name, refusal.to_string());
                }
                Err(refusal) => self.tally.refuse(name, refusal),
            }
        }
        if has_images {
            say(ABOUT_IMAGES);
        }
        Ok(())
    }

    fn follow(&mut self, id: &WorkloadId, name: Name, pins: Pins) {
        if self.arguments.wait {
            self.going.insert(id.clone(), (name, pins, Instant::now()));
        }
    }

    /// For those that were written before the look, which `began` then.
    fn check_pods(&mut self, subjects: &HashMap<&WorkloadId, &Subject>, began: Instant) {
        for (id, (name, pins, since)) in std::mem::take(&mut self.going) {
            let subject = subjects.get(&id).ok_or(Refusal::Gone);
            match subject.and_then(|subject| outcome::of(subject, &pins, began.duration_since(since))) {
                Ok(None) => drop(self.going.insert(id, (name, pins, since))),
                Ok(Some(outcome)) => say(format!("{name}: {outcome}")),
                Err(refusal) => self.tally.refuse(name, refusal),
            }
        }
    }
}

/// A reader that has gone, as `head` does, must not stop an undo halfway.
fn say(line: impl AsRef<str>) {
    let _ = print(line);
}
