//! Promise 2 and the holds, over the writes to one workload.
//!
//! A restart must replace a stray, or deliver an edit that the workload has never had and that no hold keeps from it.
//! An owner's write moves the stamp only with a release or an undo.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    cast::{Member, Mode},
    edits::{Edit, Edits},
    journal::Entry,
    objects::{id, is_aborted, is_release, mark, pins, record, stamp_and_pins, template, time, uid, version},
    operations::{WRITE, is_held_by_owner},
    tally::{Heading, Tally},
};

/// What a write is judged against, besides its workload's own past.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub edits: &'a Edits,
    pub frozen_since: Option<u64>,
    pub watches_may_lag: bool,
    pub is_webhook_new: bool,
    pub tally: &'a Tally,
}

/// Each allows for one restart that brings no new edit.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Allowance {
    /// A write has changed the marks with no webhook there to put them back.
    Bypass,
    /// restamp may return the template to the stable revision.
    Abort,
}

#[derive(Clone)]
struct Pod {
    /// The version of its creation.
    born: u64,
    stamp: Option<String>,
    is_deleted: bool,
}

#[derive(Clone)]
pub struct Story {
    member: &'static Member,
    holder: Value,
    /// The newest edit of each source that the holder has had.
    delivered: BTreeMap<String, u64>,
    records: HashSet<String>,
    /// By uid. One that is deleted stays until the next restart, which may have been decided on before.
    pods: BTreeMap<String, Pod>,
    held_since: Option<u64>,
    approved_at: u64,
    undone_at: u64,
    /// The latest that the Rollout has had, and the newest edit that one has been spent on.
    pub restart_at: Option<Timestamp>,
    spent_on_restart_at: u64,
    allowances: HashSet<Allowance>,
    /// Since its pods were last seen to be current: a write has got past the webhook, or pods could wait for a source.
    pub may_have_missed_a_change: bool,
    /// Since then, there has been an undo or an abort.
    pub has_gone_back: bool,
}

impl Story {
    pub fn new(member: &'static Member) -> Self {
        Self {
            member,
            holder: Value::Null,
            delivered: BTreeMap::new(),
            records: HashSet::new(),
            pods: BTreeMap::new(),
            held_since: None,
            approved_at: 0,
            undone_at: 0,
            restart_at: None,
            spent_on_restart_at: 0,
            allowances: HashSet::new(),
            may_have_missed_a_change: false,
            has_gone_back: false,
        }
    }

    /// Its pods are current, so nothing from before excuses anything later.
    pub fn close_chapter(&mut self, version: u64) {
        self.spent_on_restart_at = version;
        self.pods.retain(|_, pod| !pod.is_deleted);
        self.allowances.clear();
        (self.may_have_missed_a_change, self.has_gone_back) = (false, false);
    }

    pub fn has_moved_on_from(&self, pod: &Value) -> bool {
        stamp_and_pins(pod) != stamp_and_pins(template(&self.holder))
    }

    pub fn enter_pod(&mut self, Entry { object, is_deleted }: &Entry) {
        let pod = Pod { born: version(object), stamp: stamp_and_pins(object)[0].map(str::to_owned), is_deleted: false };
        self.pods.entry(uid(object).to_owned()).or_insert(pod).is_deleted = *is_deleted;
    }

    /// Those from before an edit that `holder` has got, and has not pinned.
    fn outdated_pods(&self, holder: &Value, edits: &Edits) -> impl Iterator<Item = &Pod> {
        let (config, pins) = (self.config(holder, edits), pins(template(holder)));
        let unpinned = config.iter().filter(|(source, _)| !pins.contains_key(source.as_str()));
        let newest = unpinned.map(|(_, edit)| edit.version).max();
        self.pods.values().filter(move |pod| Some(pod.born) < newest)
    }

    fn note_undo(&mut self, after: &Value) {
        (self.undone_at, self.has_gone_back) = (version(after), true);
    }

    pub fn enter(&mut self, object: Value, setting: Setting) {
        if is_aborted(&object) {
            self.allowances.insert(Allowance::Abort);
            self.has_gone_back = true;
        }
        if time(&object["spec"]["restartAt"]) > self.restart_at {
            self.check_restart_at(&object, setting);
        }
        if id(&object) != self.member.holder() {
            return;
        }
        let before = std::mem::take(&mut self.holder);
        let [signed_before, signed] = [&before, &object].map(|object| object["metadata"]["labels"][WRITE].as_str());
        match signed.filter(|_| signed != signed_before) {
            _ if before.is_null() => {}
            Some(write) => self.check_owners_write(write, &before, &object, setting),
            None => self.check_other_write(&before, &object, setting),
        }

        if mark(&object, "approved").is_some_and(|hash| mark(&before, "approved") != Some(hash)) {
            self.approved_at = version(&object);
        }
        self.held_since = is_held_by_owner(&object).then(|| self.held_since.unwrap_or(version(&object)));
        self.records.extend(mark(&object, "applied").map(str::to_owned));
        for (source, edit) in self.config(&object, setting.edits) {
            let delivered = self.delivered.entry(source).or_default();
            *delivered = edit.version.max(*delivered);
        }
        self.holder = object;
    }

    fn check_owners_write(&mut self, write: &str, before: &Value, after: &Value, Setting { tally, .. }: Setting) {
        let (is_undo, is_replace) = (write.starts_with("Undo"), write.starts_with("Replace"));
        let has_moved = stamp_and_pins(template(before)) != stamp_and_pins(template(after));
        // The webhook would have kept the record, or written a new one.
        let is_bypass = match mark(after, "applied") {
            None => is_undo || is_replace,
            Some(record) => {
                is_undo && self.records.contains(record) && (has_moved || mark(before, "applied") != Some(record))
            }
        };
        if is_undo {
            self.note_undo(after);
        }
        if is_bypass {
            tally.count(Heading::Limits, "write-past-the-webhook");
            self.allowances.insert(Allowance::Bypass);
            self.may_have_missed_a_change = true;
            self.delivered.clear();
        } else if !is_release(template(before), template(after)) && (!is_undo || pins(template(after)).is_empty()) {
            assert!(!has_moved, "promise 2: {write} has restarted {}", self.describe(before, after));
            tally.count(Heading::Checks, "owners-write-restarts-nothing");
        }
    }

    /// One of restamp's, or of the workload's own controller.
    fn check_other_write(&mut self, before: &Value, after: &Value, setting: Setting) {
        let has_rolled = stamp_and_pins(template(before)) != stamp_and_pins(template(after))
            || is_release(template(before), template(after));
        if !has_rolled && mark(before, "applied") == mark(after, "applied") {
            return;
        }
        let (old_record, last) = (record(before), record(after)["last"].take());
        let is_another = ["at", "hash"].iter().any(|field| old_record["last"][field] != last[field]);
        let is_in_place =
            is_another && !old_record.is_null() && last["method"].as_str().is_some_and(|it| it != "rollout");
        if !has_rolled && !is_in_place {
            return;
        }

        let (had, gets) = (self.config(before, setting.edits), self.config(after, setting.edits));
        let differs = |(source, edit): &(&String, &&Edit)| had.get(*source).is_none_or(|had| had.value != edit.value);
        let changes: Vec<_> = gets.iter().filter(differs).collect();
        let is_new = |(source, edit): &&(&String, &&Edit)| self.delivered.get(*source) < Some(&edit.version);
        let is_rejected_and_approved = !changes.is_empty() && self.has_gone_back && self.approved_at > self.undone_at;
        // Nothing else would replace a pod that has the template's stamp.
        let [stamp, _] = stamp_and_pins(template(before));
        let has_a_stray =
            has_rolled && self.outdated_pods(before, setting.edits).any(|pod| pod.stamp.as_deref() == stamp);
        let Setting { tally, .. } = setting;
        if changes.iter().any(|change| is_new(&change)) || is_rejected_and_approved {
            self.check_holds(&changes, before, after, setting);
            tally.count(Heading::Restarts, self.member.name);
        } else if !has_rolled && last["method"] == "evict" {
            // It is for strays, and each pod that goes is judged by itself.
        } else if pins(template(before)) != pins(template(after)) && self.allowances.remove(&Allowance::Abort) {
            self.note_undo(after);
            tally.count(Heading::Checks, "return-to-stable-follows-an-abort");
        } else if setting.is_webhook_new && is_release(template(before), template(after)) {
            tally.count(Heading::Limits, "webhook-that-came-after-the-dry-run");
        } else if has_a_stray {
            tally.count(Heading::Checks, "restart-replaces-a-stray");
        } else if self.allowances.remove(&Allowance::Bypass) {
            tally.count(Heading::Limits, "restart-after-a-write-past-the-webhook");
        } else {
            panic!("promise 2: a restart with no edit that is new to {}", self.describe(before, after));
        }
        self.pods.retain(|_, pod| !pod.is_deleted);
    }

    fn check_holds(&self, changes: &[(&String, &&Edit)], before: &Value, after: &Value, setting: Setting) {
        // An approval is for the content, whenever that was written.
        let is_approved = changes.iter().all(|(source, edit)| {
            setting.edits.of(source).any(|same| same.value == edit.value && same.version < self.approved_at)
        });
        // A restart may be on its way already when a hold begins.
        let due_since = changes.iter().flat_map(|(source, _)| {
            let undelivered = |edit: &&Edit| self.delivered.get(*source) < Some(&edit.version);
            setting.edits.of(source).take_while(undelivered).map(|edit| edit.version)
        });
        let due_since = due_since.min().unwrap_or(0);
        let predates = |since: Option<u64>| since.is_some_and(|since| since <= due_since);
        let shown = record(before)["held"]["hold"].take();
        let is_news_to_restamp = if self.member.is(Mode::Manual) {
            false
        } else if predates(setting.frozen_since) {
            shown != "freeze"
        } else if predates(self.held_since) {
            shown != "paused" && shown != "window"
        } else {
            return;
        };
        if is_approved {
            setting.tally.count(Heading::Checks, "held-restart-was-approved");
        } else {
            let is_excused = is_news_to_restamp && setting.watches_may_lag;
            assert!(is_excused, "a restart has got past a hold of {}", self.describe(before, after));
            setting.tally.count(Heading::Limits, "hold-that-a-broken-watch-had-yet-to-bring");
        }
    }

    /// On a Rollout with a `workloadRef`, the record moves in another write. So each just spends an edit.
    fn check_restart_at(&mut self, rollout: &Value, setting: Setting) {
        let sources = self.member.sources();
        let edits = sources.iter().flat_map(|source| setting.edits.of(source)).map(|edit| edit.version);
        match edits.filter(|edit| *edit > self.spent_on_restart_at).min() {
            Some(edit) => self.spent_on_restart_at = edit,
            None => assert!(
                self.allowances.contains(&Allowance::Bypass),
                "promise 2: a restartAt with no edit of its own: {rollout}"
            ),
        }
        self.restart_at = time(&rollout["spec"]["restartAt"]);
        setting.tally.count(Heading::Checks, "restart-at-spends-an-edit");
    }

    /// The edit of each source that the workload is said to have: by its pins, or else by its record's witnesses.
    fn config<'a>(&self, holder: &Value, edits: &'a Edits) -> BTreeMap<String, &'a Edit> {
        let (record, pins) = (record(holder), pins(template(holder)));
        let with_edit = |source: String| {
            let edit = match pins.get(&*source) {
                Some(snapshot) => edits.behind(&source, snapshot).next()?,
                None => edits.in_force_at(&source, record["sources"][&source]["witness"][0].as_u64()?)?,
            };
            Some((source, edit))
        };
        self.member.sources().into_iter().filter_map(with_edit).collect()
    }

    fn describe(&self, before: &Value, after: &Value) -> String {
        let state = |object: &Value| {
            format!(
                "version {}: {} {}",
                version(object),
                template(object)["metadata"],
                object["metadata"]["annotations"]
            )
        };
        format!("{}\nfrom {}\nto {}", self.member.name, state(before), state(after))
    }
}
