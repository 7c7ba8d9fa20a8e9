//! A rerun: one new Job for each change, made from a CronJob or from another Job.
//!
//! The receipt is written first, then the Job is created, and the record moves last. A leader that finds
//! another's receipt creates nothing: the Job may have run and been cleaned up since.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::effect::Effect;
use crate::model::{
    annotation::{ENABLED, MANAGER, RERUN_OF},
    decide::Decision,
    group::Group,
    json::Lenient,
    policy::Method,
    record::{Doubt, Marks, Receipt},
    source::Checksum,
    workload::{
        Workload, WorkloadId,
        kind::{CRON_JOB, JOB},
    },
};

/// With `may_have_run`, only the record moves. It keeps the `doubt`, if there is no sign of that run.
pub fn effects(
    group: &Group,
    decision: &Decision,
    receipt: Receipt,
    may_have_run: bool,
    doubt: Option<&Doubt>,
    now: Timestamp,
) -> Vec<Effect> {
    let holder = &group.holder;
    let begun = Arc::new(holder.with_marks(Marks { replacing: Some(receipt.to_string()), ..holder.marks.clone() }));
    // With no receipt, the next try goes through every hold again.
    let not_begun = Marks { replacing: None, ..holder.marks.clone() };
    let done = decision.marks_for_same_template(group, &not_begun, Method::Rerun, now);
    let done =
        done.with_edited_record(|record| doubt.into_iter().fold(record, |record, doubt| record.with_doubt(doubt, now)));

    let create =
        Effect::CreateJob { job: job_id(&holder.workload, receipt), original: begun.clone(), if_refused: not_begun };
    let effects =
        [Effect::mark(holder, begun.marks.clone()), (!may_have_run).then_some(create), Effect::mark(&begun, done)];
    effects.into_iter().flatten().collect()
}

/// The same receipt always gives the same name, so a second create is refused.
pub fn job_id(Workload { id, uid, .. }: &Workload, receipt: Receipt) -> WorkloadId {
    // A Job's name becomes a label value, which may have 63 characters.
    let stem: String = id.name.chars().take(46).collect();
    let suffix: String = Checksum::of(&format!("{uid} {receipt}")).to_string().chars().take(8).collect();
    id.sibling(&JOB, &format!("{}-restamp-{suffix}", stem.trim_end_matches(['.', '-'])))
}

/// The Job to create. It stays JSON, since it is a copy of what the user wrote.
pub fn job(id: &WorkloadId, original: &Value, name: &str) -> Value {
    let mut job = if *id.kind == CRON_JOB {
        let template = original.at("spec.jobTemplate");
        let owner = json!({"apiVersion": id.kind.api_version, "kind": id.kind.name, "name": id.name, "uid": original.at("metadata.uid"), "controller": true});
        let mut metadata =
            json!({"ownerReferences": [owner], "annotations": {"cronjob.kubernetes.io/instantiate": "manual"}});
        for map in ["labels", "annotations"].into_iter().filter(|map| template.at("metadata").at(map).is_object()) {
            json_patch::merge(&mut metadata, &json!({map: template.at("metadata").at(map)}));
        }
        json!({"metadata": metadata, "spec": template.at("spec")})
    } else {
        // The original's own labels and annotations are left behind: a GitOps tool would take the
        // copy for its own, and prune it. Its selector would claim the original's pods.
        let mut job =
            json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": MANAGER}}, "spec": original.at("spec")});
        let generated = ["controller-uid", "job-name"]
            .into_iter()
            .flat_map(|key| [key.to_owned(), format!("batch.kubernetes.io/{key}")]);
        let labels: Value = generated.map(|key| (key, Value::Null)).collect();
        json_patch::merge(
            &mut job,
            &json!({"spec": {"selector": null, "manualSelector": null, "template": {"metadata": {"labels": labels}}}}),
        );
        job
    };
    // Its template may carry the opt-in, and a rerun must not be rerun in turn.
    let annotations = json!({RERUN_OF: id.to_string(), ENABLED: "false"});
    json_patch::merge(
        &mut job,
        &json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "annotations": annotations}}),
    );
    job
}

/// Whether `job` is an unfinished run of the CronJob with this uid.
pub fn is_running_for(job: &Value, uid: &str) -> bool {
    job.items("metadata.ownerReferences").iter().any(|owner| owner.text("uid") == Some(uid))
        && !(JOB.status)(job).has_finished
}
