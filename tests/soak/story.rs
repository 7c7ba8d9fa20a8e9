//! Promise 2, over the writes to one workload and its pods.
//!
//! A restart must replace a pod that has the wrong data, pin an edit that the workload has never had, or take over
//! from an unfinished restart for a later edit or an approval. An evicted pod must have the wrong data. An owner's
//! write moves the stamp only with a release or an undo.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    audit::Setting,
    cast::{Kind, Member, Mode},
    edits::{Edit, Edits},
    excuse::Excuse,
    holds::{Delivery, Holds},
    journal::Entry,
    objects::{id, is_aborted, is_release, mark, pending_hash, pins, stamp_and_pins, template, time, uid, version},
    operations::WRITE,
    pods::{Pod, Reason},
    sight::Sight,
    tally::Heading,
};

/// Each allows for one restart that brings no new edit.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Allowance {
    /// A write has changed the marks with no webhook there to put them back.
    Bypass,
    /// restamp may return the template to the stable revision.
    Abort,
}

/// The last write that set out to replace every pod.
#[derive(Clone, Copy, Default)]
struct LastRestart {
    version: u64,
    /// It has certainly taken along the edits from before this time.
    covers: Timestamp,
}

#[derive(Clone)]
pub struct Story {
    member: &'static Member,
    holder: Value,
    /// By uid. One that is deleted stays until the checkpoint, since a restart may have been decided on before.
    pods: BTreeMap<String, Pod>,
    holds: Holds,
    pub sight: Sight,
    last_restart: LastRestart,
    /// The latest that the Rollout has had.
    restart_at: Option<Timestamp>,
    /// For each pinned source, the version of the newest edit that the template has had a snapshot of.
    pinned: BTreeMap<String, u64>,
    /// Each record that the holder has had, as text that is never read. One that comes back shows a bypass.
    records: HashSet<String>,
    undone_at: u64,
    allowances: HashSet<Allowance>,
    /// Since the checkpoint, there has been an undo or an abort.
    pub has_gone_back: bool,
}

impl Story {
    pub fn new(member: &'static Member) -> Self {
        Self {
            member,
            holder: Value::Null,
            pods: BTreeMap::new(),
            holds: Holds::new(member),
            sight: Sight::since(member, 0),
            last_restart: LastRestart::default(),
            restart_at: None,
            pinned: BTreeMap::new(),
            records: HashSet::new(),
            undone_at: 0,
            allowances: HashSet::new(),
            has_gone_back: false,
        }
    }

    /// Its pods are current, so nothing from before excuses anything later.
    pub fn close_chapter(&mut self, version: u64) {
        self.sight = Sight::since(self.member, version);
        self.last_restart = LastRestart { version, covers: Timestamp::now() };
        self.pods.retain(|_, pod| pod.deleted.is_none());
        self.allowances.clear();
        self.has_gone_back = false;
    }

    pub fn pod(&self, uid: &str) -> &Pod {
        &self.pods[uid]
    }

    pub fn enter_pod(&mut self, entry: &Entry) {
        self.pods.entry(uid(&entry.object).to_owned()).or_insert_with(|| Pod::new(entry)).enter(entry);
    }

    pub fn enter(&mut self, object: Value, setting: Setting) {
        if is_aborted(&object) {
            self.allowances.insert(Allowance::Abort);
            self.has_gone_back = true;
        }
        let restart_at = time(&object["spec"]["restartAt"]);
        if restart_at > self.restart_at {
            let previous = std::mem::replace(&mut self.restart_at, restart_at);
            self.check_restart(&object, Vec::new(), |pod| Some(pod.created()) >= previous, setting);
            setting.tally.count(Heading::Checks, "restart-at-had-a-reason");
        }
        if id(&object) != self.member.holder() {
            return;
        }
        let signed = &object["metadata"]["labels"][WRITE];
        match signed.as_str().filter(|_| *signed != self.holder["metadata"]["labels"][WRITE]) {
            _ if self.holder.is_null() => self.note_new_stamp(setting),
            Some(write) => self.check_owners_write(write, &object, setting),
            None => self.check_other_write(&object, setting),
        }

        self.holds.enter(&self.holder, &object, setting);
        self.records.extend(mark(&object, "applied").map(str::to_owned));
        for (source, edit) in pinned_edits(&object, setting.edits) {
            let pinned = self.pinned.entry(source.to_owned()).or_default();
            *pinned = edit.began.version.max(*pinned);
        }
        self.holder = object;
    }

    /// The webhook reads the sources during the owner's write, and the soak edits none meanwhile.
    fn note_new_stamp(&mut self, Setting { now, .. }: Setting) {
        self.last_restart = LastRestart { version: now.version, covers: now.at };
    }

    fn note_undo(&mut self, after: &Value) {
        self.has_gone_back = true;
        // One that restamp has kept from moving anything leaves an approval standing.
        if stamp_and_pins(template(&self.holder)) != stamp_and_pins(template(after)) {
            self.undone_at = version(after);
        }
    }

    /// Its owner has approved since the undo, and so lets in what that has rejected.
    fn is_undo_overruled(&self) -> bool {
        self.has_gone_back && self.holds.approved_at > self.undone_at
    }

    fn check_owners_write(&mut self, write: &str, after: &Value, setting: Setting) {
        let (is_undo, is_replace) = (write.starts_with("Undo"), write.starts_with("Replace"));
        let has_moved = stamp_and_pins(template(&self.holder)) != stamp_and_pins(template(after));
        let is_release = is_release(template(&self.holder), template(after))
            || (is_undo && (has_moved || !pins(template(after)).is_empty()));
        // The webhook would have kept the record, or written a new one.
        let is_bypass = match mark(after, "applied") {
            None => is_undo || is_replace,
            Some(record) => {
                let has_changed = has_moved || mark(&self.holder, "applied") != Some(record);
                is_undo && self.records.contains(record) && has_changed
            }
        };
        if is_undo {
            self.note_undo(after);
        }
        if is_bypass {
            setting.tally.excuse(Excuse::WritePastTheWebhook);
            self.allowances.insert(Allowance::Bypass);
            self.sight.note_bypass();
            self.pinned.clear();
        } else if !is_release {
            assert!(!has_moved, "promise 2: {write} has restarted {}", self.describe(after));
            setting.tally.count(Heading::Checks, "owners-write-restarts-nothing");
        } else {
            self.sight.note_release(setting.edits);
            if has_moved && !is_undo {
                self.note_new_stamp(setting);
            }
        }
    }

    /// One of restamp's, or of the workload's own controller. One that leaves the template alone restarts nothing.
    fn check_other_write(&mut self, after: &Value, setting: Setting) {
        let (old, new) = (template(&self.holder), template(after));
        let (has_moved, is_release) = (stamp_and_pins(old) != stamp_and_pins(new), is_release(old, new));
        let (stamp, old_pins) = (stamp_and_pins(old)[0].map(str::to_owned), pins(old));
        let mut repinned = pinned_edits(after, setting.edits);
        repinned.retain(|source, _| old_pins.get(source) != pins(new).get(source));
        let is_new = |(source, edit): (&&str, &&Edit)| self.pinned.get(*source) < Some(&edit.began.version);
        let goes_forward = repinned.iter().any(is_new) || (!repinned.is_empty() && self.is_undo_overruled());
        let goes_back = old_pins != pins(new) && !goes_forward;

        if has_moved || pending_hash(after).is_some_and(|hash| pending_hash(&self.holder) != Some(hash)) {
            self.sight.note_answer(has_moved && pending_hash(&self.holder).is_some(), setting);
        }
        if !has_moved && !is_release {
            return;
        }
        if goes_back && self.allowances.remove(&Allowance::Abort) {
            self.note_undo(after);
            setting.tally.count(Heading::Checks, "return-to-stable-follows-an-abort");
        } else if !has_moved && setting.is_webhook_new {
            setting.tally.excuse(Excuse::WebhookCameAfterTheDryRun);
        } else {
            let pinned = repinned.into_values().filter(|_| goes_forward).collect();
            self.check_restart(after, pinned, |pod| stamp_and_pins(&pod.object)[0] == stamp.as_deref(), setting);
        }
    }

    /// For a new template or a new `restartAt`. `would_stay` says which pods no earlier restart is going to replace.
    fn check_restart(
        &mut self,
        after: &Value,
        pinned: Vec<&Edit>,
        would_stay: impl Fn(&Pod) -> bool,
        setting: Setting,
    ) {
        let Setting { edits, lag, now, tally, .. } = setting;
        let (known_since, last) = (lag.oldest_knowledge(now), self.last_restart);
        let (staying, going): (Vec<_>, Vec<_>) = (self.pods.values())
            .filter(|pod| pod.deleted.is_none_or(|deleted| deleted.at >= known_since))
            .partition(|pod| would_stay(pod));
        let is_acted_on = |_: &str, edit: &Edit| edit.was_in_force_since(known_since);
        let reason = staying.iter().filter_map(|pod| pod.reason_to_replace(&self.sight, setting, is_acted_on)).min();

        let (pins, sources) = (pins(template(&self.holder)), self.member.sources());
        let unpinned = sources.iter().filter(|source| !pins.contains_key(source.as_str()));
        let due: Vec<_> =
            unpinned.flat_map(|source| edits.of(source).take_while(|edit| edit.began.at >= last.covers)).collect();
        let is_unfinished = staying.is_empty() || !going.is_empty();

        if !pinned.is_empty() {
            tally.count(Heading::Checks, "restart-pins-a-new-edit");
        } else if reason == Some(Reason::WrongData) {
            tally.count(Heading::Checks, "restart-replaces-wrong-data");
        } else if is_unfinished && due.iter().any(|edit| edit.began.version > last.version) {
            tally.count(Heading::Checks, "restart-takes-over-for-a-later-edit");
        } else if is_unfinished && self.is_undo_overruled() && self.holds.approved_at > last.version {
            tally.count(Heading::Checks, "restart-takes-over-for-an-approval");
        } else if let Some(Reason::Excused(excuse)) = reason {
            tally.excuse(excuse);
        } else if is_unfinished && !due.is_empty() {
            tally.excuse(Excuse::EditRacedThePreviousRestart);
        } else if self.allowances.remove(&Allowance::Bypass) {
            tally.excuse(Excuse::RestartAfterAWritePastTheWebhook);
        } else {
            let pods: Vec<_> = staying.iter().map(|pod| pod.describe(&sources, setting)).collect();
            panic!("promise 2: a restart that no pod needs, of {}\n{}", self.describe(after), pods.join("\n"));
        }

        let delivery = Delivery { edits: due.into_iter().chain(pinned).collect(), decided_after: known_since };
        if let Err(hold) = self.holds.check(&delivery, &self.holder, setting) {
            panic!("a restart has got past the {hold} of {}", self.describe(after));
        }
        tally.count(Heading::Restarts, self.member.name);
        self.last_restart = LastRestart { version: now.version, covers: known_since.max(last.covers) };
    }

    pub fn check_eviction(&self, uid: &str, setting: Setting) {
        let (pod, sources, Setting { edits, lag, now, tally, .. }) = (self.pod(uid), self.member.sources(), setting);
        // restamp evicts for an edit only if that goes in place, or is a revert that has left strays.
        let is_acted_on = |source: &str, edit: &Edit| {
            edit.was_in_force_since(lag.oldest_read(now)) && (edit.is_revert || self.member.goes_in_place(source))
        };
        let is_by_argo = Some(pod.created()) < self.restart_at;
        let is_wedged = self.member.kind == Kind::StatefulSet
            && !self.member.is(Mode::OnDelete)
            && !pod.is_ready()
            && stamp_and_pins(&pod.object) != stamp_and_pins(template(&self.holder));
        match pod.reason_to_replace(&self.sight, setting, is_acted_on) {
            Some(Reason::WrongData) => tally.count(Heading::Checks, "evicted-pod-had-wrong-data"),
            _ if is_by_argo => tally.excuse(Excuse::OlderThanRestartAt),
            _ if is_wedged => tally.excuse(Excuse::WedgesItsStatefulSet),
            Some(Reason::Excused(excuse)) => tally.excuse(excuse),
            None => panic!("promise 2: a pod with today's data was evicted: {}", pod.describe(&sources, setting)),
        }
        if is_by_argo {
            return;
        }

        // A window does not stop evictions that have begun, so only a hold that is older than the edits binds for sure.
        let since_birth = |source: &String| {
            edits.of(source).take_while(|edit| edit.second.is_none_or(|second| second >= pod.created()))
        };
        let edits = pod.unpinned(sources.clone()).iter().flat_map(since_birth).collect();
        if let Err(hold) = self.holds.check(&Delivery { edits, decided_after: Timestamp::MIN }, &self.holder, setting) {
            let annotations = &self.holder["metadata"]["annotations"];
            panic!("an eviction has got past a {hold}: {}\n{annotations}", pod.describe(&sources, setting));
        }
        tally.count(Heading::Restarts, self.member.name);
    }

    fn describe(&self, after: &Value) -> String {
        let state = |object: &Value| {
            format!(
                "version {}: {} {}",
                version(object),
                template(object)["metadata"],
                object["metadata"]["annotations"]
            )
        };
        format!("{}\nfrom {}\nto {}", self.member.name, state(&self.holder), state(after))
    }
}

/// The edit of each source that the holder's template has a snapshot of.
fn pinned_edits<'a, 'b>(holder: &'a Value, edits: &'b Edits) -> BTreeMap<&'a str, &'b Edit> {
    let with_edit = |(source, snapshot): (&'a str, String)| Some((source, edits.behind(source, &snapshot)?));
    pins(template(holder)).into_iter().filter_map(with_edit).collect()
}
