//! Coming from Reloader or Wave: what differs for a workload, and what those tools left stuck.

use serde::Serialize;
use serde_json::{Value, json};

use crate::model::{
    group::Member,
    json::Lenient,
    policy::{Dialect, WAVE_OPT_IN},
    source::{KeySet, SourceKind},
    text::list,
    workload::{
        Usage,
        kind::{CRON_JOB, JOB},
    },
};

const WAVE_FINALIZER: &str = "wave.pusher.com/finalizer";
const WAVE_PARKED: &str = "wave.pusher.com/scheduling-disabled";
const WAVE_SCHEDULER: &str = "wave.pusher.com/invalid";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tool {
    Reloader,
    Wave,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub namespace: String,
    pub workload: String,
    pub tools: Vec<Tool>,
    pub differences: Vec<String>,
    /// What the old tool left stuck.
    pub stuck: Vec<&'static str>,
    /// The merge patch that releases all that.
    #[serde(skip)]
    pub release: Value,
    /// Wave once made the workload an owner of its sources, and relied on the finalizer to undo that.
    #[serde(skip)]
    pub owns_sources: bool,
}

impl Finding {
    /// `None` for a workload that has nothing to do with either tool.
    pub fn of(member: &Member, object: &Value, dialect: &Dialect) -> Option<Self> {
        let (keys, template) = (&dialect.reloader, object.at(member.id().kind.template));
        let has = |key: &str| object.annotation(key).or_else(|| template.annotation(key)).is_some();
        let finalizers = object.items("metadata.finalizers");
        let owns_sources = finalizers.iter().any(|finalizer| finalizer == WAVE_FINALIZER);
        let uses_reloader = keys.all().into_iter().any(has) || (dialect.auto_all && member.opts_in());
        let uses_wave = object.annotation(WAVE_OPT_IN) == Some("true") || has(WAVE_PARKED) || owns_sources;
        let tools: Vec<_> = [(uses_reloader, Tool::Reloader), (uses_wave, Tool::Wave)]
            .into_iter()
            .filter(|t| t.0)
            .map(|t| t.1)
            .collect();
        if tools.is_empty() {
            return None;
        }

        // The resource version keeps the patch from undoing a write that it has not seen.
        let (mut stuck, mut release) =
            (Vec::new(), json!({"metadata": {"resourceVersion": object.at("metadata.resourceVersion")}}));
        let mut mend = |what, pointer: &str, value: Value| {
            stuck.extend(what);
            let slot = pointer
                .split('|')
                .try_fold(&mut release, |map, name| Some(map.as_object_mut()?.entry(name).or_insert(json!({}))));
            slot.into_iter().for_each(|slot| *slot = value.clone());
        };
        if object.annotation(keys.paused_at).is_some() && object.flag("spec.paused") {
            mend(Some("Reloader left it paused"), "spec|paused", false.into());
            mend(None, &format!("metadata|annotations|{}", keys.paused_at), Value::Null);
        }
        if let Some(scheduler) =
            object.annotation(WAVE_PARKED).filter(|_| template.text("spec.schedulerName") == Some(WAVE_SCHEDULER))
        {
            let scheduler = if scheduler.is_empty() { "default-scheduler" } else { scheduler };
            mend(
                Some("Wave parked its pods on a scheduler that does not exist"),
                "spec|template|spec|schedulerName",
                scheduler.into(),
            );
            mend(None, &format!("metadata|annotations|{WAVE_PARKED}"), Value::Null);
        }
        if owns_sources {
            let others = finalizers.iter().filter(|finalizer| *finalizer != WAVE_FINALIZER).cloned().collect();
            mend(Some("Wave's old finalizer would block its deletion"), "metadata|finalizers", others);
        }
        let differences = differences(member, object, &tools, dialect);
        Some(Self {
            namespace: member.id().namespace.to_string(),
            workload: member.id().to_string(),
            tools,
            differences,
            stuck,
            release,
            owns_sources,
        })
    }
}

fn differences(member: &Member, object: &Value, tools: &[Tool], dialect: &Dialect) -> Vec<String> {
    let (id, template) = (member.id(), object.at(member.id().kind.template));
    let used = |wanted: fn(&Usage) -> bool| {
        let usages = member
            .workload
            .usages()
            .into_iter()
            .flat_map(|usages| usages.sources().filter(|s| usages.get(s).is_some_and(wanted)));
        Some(list(usages.filter(|source| source.kind != SourceKind::ProviderClass)))
            .filter(|sources| !sources.is_empty())
    };
    let (reloader, wave) = (tools.contains(&Tool::Reloader), tools.contains(&Tool::Wave));
    let init_reads =
        template.items("spec.initContainers").iter().any(|c| c.at("env").is_array() || c.at("envFrom").is_array());
    let fixed = [
        (!member.opts_in(), "its annotations follow nothing"),
        (reloader && member.workload.target().is_some(), "its workloadRef is followed, which Reloader does not do"),
        (
            object.annotation(dialect.reloader.pause_period).is_some(),
            "pause-period gathers changes, and never sets spec.paused",
        ),
        (*id.kind == CRON_JOB, "a Job is started only while it is not suspended and its concurrency policy allows"),
        (*id.kind == JOB, "it is rerun as a new Job, and is not deleted"),
        (member.status().paused && *id.kind != CRON_JOB, "changes are held while it is paused"),
        (wave && init_reads, "what its init containers read is followed too"),
    ];
    let by_key = used(|usage| matches!(usage.keys, KeySet::Only(_)))
        .map(|s| format!("unless named, only the keys that it reads count in {s}"));
    let optional = used(|usage| usage.required.is_none() && usage.mounted)
        .filter(|_| reloader)
        .map(|s| format!("it restarts when {s} is created or deleted"));
    let fixed = fixed.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned());
    fixed.chain(by_key).chain(optional).chain(member.problems().map(|problem| problem.message)).collect()
}
