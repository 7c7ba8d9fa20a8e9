//! The registration that restamp writes for itself when it runs outside the cluster.

use anyhow::Context as _;
use k8s_openapi::{
    api::admissionregistration::v1::{
        MatchCondition, MutatingWebhookConfiguration, RuleWithOperations, WebhookClientConfig,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement,
};
use serde::Deserialize as _;

use crate::model::{
    policy::{ReloaderKeys, Scope},
    workload::{Kind, kind},
};

const MANIFEST: &str = include_str!("../../../webhook-config/registration.yaml");
const POD_WEBHOOK: &str = "pin.restamp.dev";
const NAMESPACE_WEBHOOK: &str = "namespace.restamp.dev";
const TARGET_WEBHOOK: &str = "target.restamp.dev";
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// The shipped manifest, fitted to the flags as the chart would fit it. Its URLs have yet to get their path.
pub fn at_url(
    base: &str,
    system_namespace: &str,
    scope: &Scope,
    admits_pods: bool,
) -> anyhow::Result<MutatingWebhookConfiguration> {
    let mut manifest =
        MutatingWebhookConfiguration::deserialize(&serde_saphyr::from_str::<serde_json::Value>(MANIFEST)?)?;
    let webhooks = manifest.webhooks.get_or_insert_default();
    webhooks.retain(|webhook| match webhook.name.as_str() {
        POD_WEBHOOK => admits_pods,
        NAMESPACE_WEBHOOK => admits_pods && !scope.dialect.auto_all,
        TARGET_WEBHOOK => admits_pods && !scope.dialect.auto_all && scope.kinds.contains(&&kind::ROLLOUT),
        _ => true,
    });
    for webhook in webhooks {
        let url = Some(base.trim_end_matches('/').to_owned());
        webhook.client_config = WebhookClientConfig { url, ..WebhookClientConfig::default() };
        let requirements = webhook.namespace_selector.get_or_insert_default().match_expressions.get_or_insert_default();
        requirements.retain(|requirement| requirement.key != NAMESPACE_NAME);
        requirements.splice(..0, namespaces_in_scope(system_namespace, scope));
        if webhook.name != POD_WEBHOOK {
            let shipped = webhook.rules.iter().flatten().next().context("a webhook of the manifest has no rule")?;
            webhook.rules = Some(scope.kinds.iter().map(|kind| rule(kind, shipped)).collect());
            let conditions = webhook.match_conditions.take().into_iter().flatten();
            webhook.match_conditions = Some(conditions.filter_map(|condition| fit(condition, scope)).collect());
        }
    }
    Ok(manifest)
}

fn namespaces_in_scope(system_namespace: &str, scope: &Scope) -> Vec<LabelSelectorRequirement> {
    let names = |operator: &str, values: Vec<String>| LabelSelectorRequirement {
        key: NAMESPACE_NAME.to_owned(),
        operator: operator.to_owned(),
        values: Some(values),
    };
    let mut excluded = ["kube-system", system_namespace].map(str::to_owned).to_vec();
    excluded.extend(scope.ignored_namespaces.iter().cloned());
    let mut requirements = vec![names("NotIn", excluded)];
    requirements.extend((!scope.is_cluster_wide()).then(|| names("In", scope.namespaces.iter().cloned().collect())));
    requirements
}

/// A rule like `shipped`, for `kind`.
fn rule(kind: &Kind, shipped: &RuleWithOperations) -> RuleWithOperations {
    let only = |text: &str| Some(vec![text.to_owned()]);
    RuleWithOperations {
        api_groups: only(kind.group()),
        api_versions: only(kind.api_version.rsplit('/').next().unwrap_or_default()),
        resources: only(kind.plural),
        ..shipped.clone()
    }
}

/// Adds the scope's own template paths and annotation keys to the condition on annotations.
fn fit(condition: MatchCondition, scope: &Scope) -> Option<MatchCondition> {
    const OUR_KEYS: &str = "key.startsWith('restamp.dev/')";
    if !condition.name.ends_with("annotated-for-restamp") {
        return Some(condition);
    }
    let declared = scope.kinds.iter().filter(|kind| !kind::ALL.contains(kind));
    let templates = declared
        .map(|kind| format!("o.?{}.orValue(o), ", kind.template.replace('.', ".?")))
        .collect::<Vec<_>>()
        .concat();
    let usual = ReloaderKeys::default().opt_ins();
    let replaced = scope.dialect.reloader.opt_ins().into_iter().filter(|key| !usual.contains(key));
    let keys = replaced.map(|key| format!("key == '{key}' || ")).collect::<Vec<_>>().concat();
    let expression =
        condition.expression.replace("[o, ", &format!("[o, {templates}")).replace(OUR_KEYS, &(keys + OUR_KEYS));
    (!scope.dialect.auto_all).then_some(MatchCondition { expression, ..condition })
}
