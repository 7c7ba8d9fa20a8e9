//! Whether there was reason to replace a pod, by what the kubelet says it has read and by the soak's own edits.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{
    audit::Setting,
    edits::Edit,
    excuse::Excuse,
    journal::{Entry, Moment},
    objects::{name, pins, reading, time, uid},
    sight::Sight,
};
use crate::harness::{items, kubelet};

/// restamp takes a removal to be this much older than the moment at which it sees it. One second is for rounding.
const BEFORE_A_DELETION: SignedDuration = SignedDuration::from_secs(11);

#[derive(Clone)]
pub struct Pod {
    pub object: Value,
    pub born: Moment,
    pub deleted: Option<Moment>,
}

/// Why a pod may be replaced. The better reason sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    WrongData,
    Excused(Excuse),
}

impl Pod {
    pub fn new(entry: &Entry) -> Self {
        Self { object: Value::Null, born: entry.moment, deleted: None }
    }

    pub fn enter(&mut self, entry: &Entry) {
        (self.object, self.deleted) = (entry.object.clone(), entry.is_deleted.then_some(entry.moment));
    }

    pub fn created(&self) -> Timestamp {
        time(&self.object["metadata"]["creationTimestamp"]).unwrap()
    }

    pub fn is_ready(&self) -> bool {
        items(&self.object["status"]["conditions"]).iter().any(|it| it["type"] == "Ready" && it["status"] == "True")
    }

    fn started(&self) -> Option<Timestamp> {
        time(&self.object["status"]["containerStatuses"][0]["state"]["running"]["startedAt"])
    }

    /// Those of `sources` that it reads itself, and not through a snapshot.
    pub fn unpinned(&self, mut sources: Vec<String>) -> Vec<String> {
        let snapshots = kubelet::snapshots(&self.object);
        sources.retain(|source| snapshots.iter().all(|(pinned, _)| pinned != source));
        sources
    }

    /// Empty if it has not started.
    fn read(&self, setting: Setting) -> BTreeMap<String, String> {
        setting.kubelet.pod(uid(&self.object)).map(|started| reading(&self.object, &started)).unwrap_or_default()
    }

    /// `is_acted_on` says whether restamp may be replacing pods for an edit to a source that has been overwritten since.
    pub fn reason_to_replace(
        &self,
        sight: &Sight,
        setting: Setting,
        is_acted_on: impl Fn(&str, &Edit) -> bool,
    ) -> Option<Reason> {
        let (sources, mut read) = (self.unpinned(sight.member.sources()), self.read(setting));
        read.retain(|source, _| sources.contains(source));
        let missed = pins(&self.object).into_iter().filter(|(source, _)| sources.iter().any(|it| it == source));
        let missed: Vec<_> =
            missed.map(|(source, snapshot)| (source, setting.edits.behind(source, &snapshot))).collect();
        let is_not_the_snapshot = |(source, edit): &(&str, Option<&Edit>)| {
            edit.zip(read.get(*source)).is_some_and(|(edit, value)| edit.value.as_ref() != Some(value))
        };
        if read.iter().any(|(source, value)| setting.edits.content(source) != Some(value))
            || missed.iter().any(is_not_the_snapshot)
        {
            return Some(Reason::WrongData);
        }
        let was_edited_since = |(source, edit): &(&str, Option<&Edit>)| {
            edit.is_none_or(|edit| edit.ended.is_some())
                || setting.edits.of(source).any(|it| it.began.version > self.born.version)
        };

        let edits = || sources.iter().flat_map(|source| setting.edits.of(source).map(move |edit| (source, edit)));
        let is_later = |moment: Moment| moment.version > self.born.version;
        let since_birth = || edits().filter(|(_, edit)| edit.ended.is_none_or(is_later));
        let differs = |source, edit: &Edit| read.get(source).is_some_and(|value| edit.value.as_ref() != Some(value));

        let own_seconds = [Some(self.created()), self.started()];
        let is_tie = edits().any(|(_, edit)| edit.second.is_some() && own_seconds.contains(&edit.second));
        let has_started_late = since_birth()
            .any(|(source, edit)| if is_later(edit.began) { !self.is_ready() } else { differs(source, edit) });
        let is_near_a_deletion = edits().any(|(_, edit)| self.is_near_a_deletion(edit, sight, setting));
        let is_overtaken =
            edits().any(|(source, edit)| edit.value.is_some() && differs(source, edit) && is_acted_on(source, edit));
        let has_come_back = since_birth().any(|(_, edit)| edit.is_revert && is_later(edit.began));
        let is_unseen = since_birth().any(|(_, edit)| sight.may_have_missed(edit, setting.lag).is_some());
        let excuses = [
            (missed.iter().any(was_edited_since), Excuse::MissedItsPins),
            (is_tie, Excuse::SameSecondAsAnEdit),
            (has_started_late && self.started().is_none(), Excuse::NoStartTime),
            (is_near_a_deletion, Excuse::NearADeletion),
            (is_overtaken, Excuse::OvertakenByARevert),
            (has_come_back && is_unseen, Excuse::RevertOfUnseenData),
        ];
        excuses.into_iter().find_map(|(applies, excuse)| applies.then_some(excuse)).or(sight.doubt).map(Reason::Excused)
    }

    /// restamp dates the source's return, too, by when it saw that.
    fn is_near_a_deletion(&self, edit: &Edit, sight: &Sight, setting: Setting) -> bool {
        let start = self.started().unwrap_or_else(|| self.created());
        edit.value.is_none()
            && sight.is_of_this_chapter(edit)
            && start >= edit.began.at - BEFORE_A_DELETION
            && edit.was_in_force_since(setting.lag.oldest_knowledge(self.born))
    }

    pub fn describe(&self, sources: &[String], setting: Setting) -> String {
        let latest: Vec<Vec<_>> = sources.iter().map(|source| setting.edits.of(source).take(4).collect()).collect();
        let (name, born, read) = (name(&self.object), self.born, self.read(setting));
        format!("{name}, created at {born:?}, has read {read:?}. It is {:?}, after {latest:?}", setting.now)
    }
}
