//! What a GitOps tool must be told so that a trigger works under it.

use std::{collections::BTreeMap, fmt};

use serde_json::{Value, json};

use crate::{
    cli::selection::HELM_RELEASE,
    model::{
        group::Group,
        json::Lenient,
        policy::{Method, Policy, Trigger},
        workload::WorkloadId,
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    ArgoCd,
    Flux,
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::ArgoCd { "Argo CD" } else { "Flux" })
    }
}

/// The object that a declaration goes into, with its name where the workload shows that.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Application(Option<String>),
    Kustomization(Option<String>),
    HelmRelease(Option<String>),
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name) = match self {
            Self::Application(name) => ("Application", name),
            Self::Kustomization(name) => ("Kustomization", name),
            Self::HelmRelease(name) => ("HelmRelease", name),
        };
        name.as_ref().map_or_else(|| format!("the {kind}"), |name| format!("{kind} {name}")).fmt(f)
    }
}

/// What an object shows of how it is deployed.
#[derive(Clone, Debug)]
pub struct Managed {
    application: Owner,
    flux: Owner,
    /// Its manifest sets `spec.restartAt`, so restamp's value would be drift.
    declares_restart_at: bool,
}

impl Managed {
    pub fn of(object: &Value) -> Self {
        let flux_object = |controller: &str| {
            let [namespace, name] =
                ["namespace", "name"].map(|part| object.label(&format!("{controller}.toolkit.fluxcd.io/{part}")));
            Some(format!("{}/{}", namespace?, name?))
        };
        let application = object.annotation("argocd.argoproj.io/tracking-id").and_then(|id| id.split(':').next());
        let is_helms = flux_object("helm").is_some() || object.annotation(HELM_RELEASE).is_some();

        let last_applied = object.annotation("kubectl.kubernetes.io/last-applied-configuration");
        let last_applied: Value = last_applied.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        // Whoever manages both the strategy and this field has sent a whole manifest with it.
        let sent_it = |entry: &Value| {
            ["f:restartAt", "f:strategy"].iter().all(|field| entry.at("fieldsV1.f:spec").get(field).is_some())
        };
        Self {
            application: Owner::Application(application.map(str::to_owned)),
            flux: if is_helms {
                Owner::HelmRelease(flux_object("helm"))
            } else {
                Owner::Kustomization(flux_object("kustomize"))
            },
            declares_restart_at: last_applied.text("spec.restartAt").is_some()
                || object.items("metadata.managedFields").iter().any(sent_it),
        }
    }

    pub fn owner(&self, tool: Tool) -> &Owner {
        if tool == Tool::ArgoCd { &self.application } else { &self.flux }
    }
}

#[derive(Clone, Debug)]
pub struct Declaration {
    owner: Owner,
    pub reasons: Vec<String>,
    /// The tool must compare against what the webhook would make of its write.
    sees_webhook: bool,
    /// The Rollouts whose `spec.restartAt` it must leave alone.
    ignored: Vec<WorkloadId>,
}

/// Empty if none is needed, as under `rollout` and `manual`.
pub fn declarations<'a>(
    tool: Tool,
    followed: impl Iterator<Item = (&'a Group, Policy)>,
    managed: &BTreeMap<WorkloadId, Managed>,
) -> BTreeMap<Owner, Declaration> {
    let mut declarations = BTreeMap::new();
    for (group, policy) in followed {
        let trigger = policy.trigger();
        let is_in_place = policy.has_in_place() && policy.in_place_method == Method::RestartAt;
        for (id, object) in group.members().filter_map(|member| managed.get_key_value(member.id())) {
            let owner = object.owner(tool);
            // A Kustomization always compares by a dry run.
            let syncs = trigger == Trigger::Sync && id == group.id() && !matches!(owner, Owner::Kustomization(_));
            let restarts = (trigger == Trigger::RestartAt || is_in_place) && object.declares_restart_at;
            if !syncs && !restarts {
                continue;
            }
            let blank =
                || Declaration { owner: owner.clone(), reasons: Vec::new(), sees_webhook: false, ignored: Vec::new() };
            let declaration = declarations.entry(owner.clone()).or_insert_with(blank);
            declaration.sees_webhook |= syncs;
            declaration.ignored.extend(restarts.then(|| id.clone()));
            declaration.reasons.push(format!(
                "{id} has the trigger {trigger}{}{}",
                if is_in_place { " with in-place" } else { "" },
                if restarts { ", and its manifest sets spec.restartAt" } else { "" }
            ));
        }
    }
    declarations
}

impl Declaration {
    /// What the tool must be, for the patch to take effect.
    pub fn requirement(&self) -> Option<&'static str> {
        let has_ignore = matches!(self.owner, Owner::Kustomization(_)) && !self.ignored.is_empty();
        has_ignore.then_some("spec.ignore needs Flux 2.9. With an older one, take spec.restartAt out of the manifest")
    }

    pub fn patch(&self) -> Value {
        let list = |items: Vec<Value>| if items.is_empty() { Value::Null } else { items.into() };
        let rules = |rule: fn(Value) -> Value| {
            let target = |id: &WorkloadId| json!({"group": id.kind.group(), "kind": id.kind.name, "name": id.name});
            list(self.ignored.iter().map(target).map(rule).collect())
        };
        let flux_rules = || rules(|target| json!({"paths": ["/spec/restartAt"], "target": target}));
        let parts = match self.owner {
            Owner::Application(_) => {
                let compare = json!({"annotations": {"argocd.argoproj.io/compare-options": "ServerSideDiff=true,IncludeMutationWebhook=true"}});
                let options = [
                    (self.sees_webhook, "ServerSideApply=true"),
                    (!self.ignored.is_empty(), "RespectIgnoreDifferences=true"),
                ];
                let options = list(
                    options.into_iter().filter(|(is_needed, _)| *is_needed).map(|(_, option)| option.into()).collect(),
                );
                let ignored = rules(|mut target| {
                    json_patch::merge(&mut target, &json!({"jsonPointers": ["/spec/restartAt"]}));
                    target
                });
                json!({"metadata": self.sees_webhook.then_some(compare), "spec": {"syncPolicy": {"syncOptions": options}, "ignoreDifferences": ignored}})
            }
            Owner::Kustomization(_) => json!({"spec": {"ignore": flux_rules()}}),
            Owner::HelmRelease(_) => {
                json!({"spec": {"driftDetection": {"mode": self.sees_webhook.then_some("enabled"), "ignore": flux_rules()}}})
            }
        };
        // Merging drops the nulls, which in a patch would delete.
        let mut patch = json!({});
        json_patch::merge(&mut patch, &parts);
        patch
    }
}
