//! The kinds of object that hold a pod template, as rows of data.

use std::{cmp::Ordering, fmt, hash};

use serde_json::Value;

use super::status::{self, Status};
use crate::model::source::is_object_name;

/// What Kubernetes does when its template changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It replaces the pods.
    Rolls,
    /// Nothing, unless it is the target of a Rollout's `workloadRef`.
    Target,
    /// Nothing: the pods of a Job run to completion.
    Batch,
}

#[derive(Debug)]
pub struct Kind {
    pub name: &'static str,
    pub api_version: &'static str,
    pub plural: &'static str,
    /// kubectl's short name.
    pub short: Option<&'static str>,
    /// The dotted path to the pod template.
    pub template: &'static str,
    pub role: Role,
    /// A custom resource: the cluster may lack it, and stores its template as each writer spelled it.
    pub custom: bool,
    /// The resource in `apps/v1` that holds its revisions.
    pub revisions: Option<&'static str>,
    pub status: fn(&Value) -> Status,
}

pub static DEPLOYMENT: Kind = Kind {
    name: "Deployment",
    api_version: "apps/v1",
    plural: "deployments",
    short: Some("deploy"),
    template: "spec.template",
    role: Role::Rolls,
    custom: false,
    revisions: Some("replicasets"),
    status: status::of_deployment,
};

pub static STATEFUL_SET: Kind = Kind {
    name: "StatefulSet",
    plural: "statefulsets",
    short: Some("sts"),
    revisions: Some("controllerrevisions"),
    status: status::of_stateful_set,
    ..DEPLOYMENT
};

pub static DAEMON_SET: Kind = Kind {
    name: "DaemonSet",
    plural: "daemonsets",
    short: Some("ds"),
    revisions: Some("controllerrevisions"),
    status: status::of_daemon_set,
    ..DEPLOYMENT
};

pub static ROLLOUT: Kind = Kind {
    name: "Rollout",
    api_version: "argoproj.io/v1alpha1",
    plural: "rollouts",
    short: Some("ro"),
    custom: true,
    status: status::of_rollout,
    ..DEPLOYMENT
};

pub static REPLICA_SET: Kind = Kind {
    name: "ReplicaSet",
    plural: "replicasets",
    short: Some("rs"),
    role: Role::Target,
    status: status::of_bare_template,
    ..DEPLOYMENT
};

pub static POD_TEMPLATE: Kind = Kind {
    name: "PodTemplate",
    api_version: "v1",
    plural: "podtemplates",
    short: None,
    template: "template",
    ..REPLICA_SET
};

pub static DEPLOYMENT_CONFIG: Kind = Kind {
    name: "DeploymentConfig",
    api_version: "apps.openshift.io/v1",
    plural: "deploymentconfigs",
    short: Some("dc"),
    custom: true,
    revisions: None,
    status: status::of_deployment_config,
    ..DEPLOYMENT
};

pub static JOB: Kind = Kind {
    name: "Job",
    api_version: "batch/v1",
    plural: "jobs",
    short: None,
    role: Role::Batch,
    revisions: None,
    status: status::of_batch,
    ..DEPLOYMENT
};

pub static CRON_JOB: Kind =
    Kind { name: "CronJob", plural: "cronjobs", short: Some("cj"), template: "spec.jobTemplate.spec.template", ..JOB };

pub static ALL: [&Kind; 9] = [
    &DEPLOYMENT,
    &STATEFUL_SET,
    &DAEMON_SET,
    &ROLLOUT,
    &DEPLOYMENT_CONFIG,
    &CRON_JOB,
    &JOB,
    &REPLICA_SET,
    &POD_TEMPLATE,
];

/// What a Rollout's `workloadRef` may name.
pub static TARGETS: [&Kind; 3] = [&DEPLOYMENT, &REPLICA_SET, &POD_TEMPLATE];

impl Kind {
    /// A row for `GROUP/VERSION:KIND:PLURAL[:PATH]`. It lasts as long as the process.
    pub fn declare(text: &str) -> Result<&'static Self, &'static str> {
        const FORM: &str =
            "write it as GROUP/VERSION:KIND:PLURAL[:PATH], such as example.com/v1:App:apps:spec.template";
        let fields: Vec<&'static str> = text.trim().to_owned().leak().split(':').collect();
        let ([api_version, name, plural], template) = match *fields.as_slice() {
            [a, b, c] => ([a, b, c], "spec.template"),
            [a, b, c, path] => ([a, b, c], path.trim_start_matches('.')),
            _ => return Err(FORM),
        };
        let is_word =
            |word: &str| word.starts_with(char::is_alphabetic) && word.chars().all(|c| c.is_ascii_alphanumeric());
        let is_valid =
            api_version.split_once('/').is_some_and(|(group, version)| is_object_name(group) && is_word(version))
                && is_object_name(plural)
                && template.split('.').chain([name]).all(is_word);
        let row =
            Self { name, api_version, plural, short: None, template, status: status::of_unknown, ..DEPLOYMENT_CONFIG };
        is_valid.then(|| &*Box::leak(row.into())).ok_or(FORM)
    }

    pub fn find(kinds: &[&'static Self], group: &str, name: &str) -> Option<&'static Self> {
        kinds.iter().copied().find(|kind| kind.group() == group && kind.name == name)
    }

    /// A kind as people type it to kubectl: `deploy`, `Deployment` or `deployments.apps`.
    pub fn typed(kinds: &[&'static Self], text: &str) -> Result<&'static Self, String> {
        let (name, group) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
        let is_named = |kind: &&Self| {
            let mut names = [kind.name, kind.plural].into_iter().chain(kind.short);
            names.any(|known| known.eq_ignore_ascii_case(name)) && (group.is_empty() || group.ends_with(kind.group()))
        };
        let plurals = || kinds.iter().map(|kind| kind.plural).collect::<Vec<_>>().join(", ");
        kinds
            .iter()
            .copied()
            .find(is_named)
            .ok_or_else(|| format!("{text:?} is not a kind of workload that restamp knows; use one of {}", plurals()))
    }

    pub fn rolls(&self) -> bool {
        self.role == Role::Rolls
    }

    /// Whether restamp can find all its revisions, and so tell which snapshots they need.
    pub fn can_pin(&self) -> bool {
        self.revisions.is_some()
    }

    pub fn is_batch(&self) -> bool {
        self.role == Role::Batch
    }

    pub fn group(&self) -> &'static str {
        group_of(self.api_version)
    }
}

/// The group of an `apiVersion`; the core group is empty.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Kind {}

impl PartialOrd for Kind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Kind {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.name, self.api_version).cmp(&(other.name, other.api_version))
    }
}

impl hash::Hash for Kind {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
