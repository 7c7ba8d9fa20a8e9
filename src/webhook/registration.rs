//! Keeping the MutatingWebhookConfiguration pointed at restamp and trusting its CA.

use std::time::Duration;

use anyhow::Context as _;
use base64::prelude::*;
use json_patch::{AddOperation, PatchOperation, jsonptr::PointerBuf};
use serde_json::{Value, json};
use tokio::{sync::watch, time};
use tracing::{info, warn};

use super::server::PATH;
use crate::{
    cluster::{
        api::Resource,
        watch::{Synced, Watch, Watcher},
    },
    model::{
        json::Lenient,
        kind::{self, Kind},
        pacing::backoff,
        policy::ReloaderKeys,
        scope::Scope,
    },
};

pub const NAME: &str = "restamp";

const MANIFEST: &str = include_str!("../../webhook-config/registration.yaml");
/// How often the leader looks whether the bundle has changed. It costs no request.
const RECHECK: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(15);

pub struct Registration {
    watcher: Watcher,
    /// What restamp registers itself as. `None` where the install brings the registration.
    own: Option<Value>,
    live: watch::Receiver<Option<Value>>,
    synced: Synced,
}

/// The shipped manifest, for a restamp that runs outside the cluster, fitted to its flags as the
/// chart would fit it.
pub fn at_url(base: &str, system_namespace: &str, scope: &Scope) -> anyhow::Result<Value> {
    let mut manifest: Value = serde_saphyr::from_str(MANIFEST)?;
    let webhook = manifest.pointer_mut("/webhooks/0").context("the manifest has no webhook")?;
    let names = |operator, values: Vec<&str>| json!({"key": "kubernetes.io/metadata.name", "operator": operator, "values": values});
    let ignored = scope.ignored_namespaces.iter().map(String::as_str);
    let mut namespaces = vec![names("NotIn", ignored.chain(["kube-system", system_namespace]).collect())];
    namespaces
        .extend((!scope.is_cluster_wide()).then(|| names("In", scope.namespaces.iter().map(String::as_str).collect())));
    let rule = |kind: &&Kind| {
        let version = kind.api_version.rsplit('/').next();
        json!({"apiGroups": [kind.group()], "apiVersions": [version], "resources": [kind.plural], "operations": ["CREATE", "UPDATE"], "scope": "Namespaced"})
    };
    let fitted = json!({
        "clientConfig": {"service": null, "url": format!("{}{PATH}", base.trim_end_matches('/'))},
        "namespaceSelector": {"matchExpressions": namespaces},
        "rules": scope.kinds.iter().map(rule).collect::<Value>(),
        "matchConditions": webhook.items("matchConditions").iter().filter_map(|condition| fit(condition, scope)).collect::<Value>(),
    });
    json_patch::merge(webhook, &fitted);
    Ok(manifest)
}

/// Adds the scope's own template paths and annotation keys to the condition on annotations.
fn fit(condition: &Value, scope: &Scope) -> Option<Value> {
    const NAME: &str = "annotated-for-restamp";
    const OUR_KEYS: &str = "key.startsWith('restamp.dev/')";
    if condition.text("name") != Some(NAME) {
        return Some(condition.clone());
    }
    let declared = scope.kinds.iter().filter(|kind| !kind::ALL.contains(kind));
    let templates = declared
        .map(|kind| format!("o.?{}.orValue(o), ", kind.template.replace('.', ".?")))
        .collect::<Vec<_>>()
        .concat();
    let usual = ReloaderKeys::default().opt_ins();
    let replaced = scope.dialect.reloader.opt_ins().into_iter().filter(|key| !usual.contains(key));
    let keys = replaced.map(|key| format!("key == '{key}' || ")).collect::<Vec<_>>().concat();
    let expression = condition
        .text("expression")?
        .replace("[o, ", &format!("[o, {templates}"))
        .replace(OUR_KEYS, &(keys + OUR_KEYS));
    (!scope.dialect.auto_all).then(|| json!({"name": NAME, "expression": expression}))
}

impl Registration {
    pub fn watch(watcher: &Watcher, own: Option<Value>) -> Self {
        let (set, live) = watch::channel(None);
        let synced = watcher.start(Watch::one(Resource::REGISTRATIONS, None, NAME), move |change| {
            set.send_replace(change.object.cloned());
        });
        Self { watcher: watcher.clone(), own, live, synced }
    }

    /// Whether the API server has been told to trust all of `bundle`.
    pub fn trusts(&self, bundle: &str) -> bool {
        let encoded = BASE64_STANDARD.encode(bundle);
        let is_current = |webhook: &Value| webhook.text("clientConfig.caBundle") == Some(&encoded);
        self.live.borrow().as_ref().is_some_and(|live| live.items("webhooks").iter().all(is_current))
    }

    /// Whether restamp registers itself and has yet to.
    pub fn is_awaited(&self) -> bool {
        self.own.is_some() && self.live.borrow().is_none()
    }

    /// The leader's duty. `bundle` gives `None` where somebody else injects the CA.
    pub async fn keep(&self, bundle: impl Fn() -> Option<String>) {
        self.synced.wait().await;
        let (mut live, mut failures) = (self.live.clone(), 0);
        // The flags may differ from the last leader's, so a term starts with one apply.
        let mut is_applied = self.own.is_none();
        loop {
            let (stored, bundle) = (live.borrow_and_update().clone(), bundle());
            let is_trusted = bundle.as_deref().is_none_or(|bundle| self.trusts(bundle));
            let is_due = if stored.is_some() { !is_applied || !is_trusted } else { self.own.is_some() };
            if is_due {
                match self.write(stored.as_ref(), bundle.as_deref()).await {
                    Ok(()) => (is_applied, failures) = (true, 0),
                    Err(error) => {
                        warn!("{error}; restarts go on without the webhook");
                        self.watcher.metrics.failure(error.is_forbidden());
                        failures += 1;
                    }
                }
                // Paces a quarrel with another writer, too.
                time::sleep(backoff(failures, LONGEST_RETRY)).await;
            }
            let _ = time::timeout(RECHECK, live.changed()).await;
        }
    }

    async fn write(&self, stored: Option<&Value>, bundle: Option<&str>) -> crate::cluster::api::Result<()> {
        let (api, path) = (&self.watcher.api, Resource::REGISTRATIONS.within(None).named(NAME));
        let webhooks = self.own.as_ref().or(stored).map_or(0, |object| object.items("webhooks").len());
        let inject = |(index, bundle): (usize, &str)| {
            let path = PointerBuf::from_tokens(["webhooks", &index.to_string(), "clientConfig", "caBundle"]);
            PatchOperation::Add(AddOperation { path, value: BASE64_STANDARD.encode(bundle).into() })
        };
        let operations: Vec<_> = (0..webhooks).filter_map(|index| Some((index, bundle?))).map(inject).collect();
        if let Some(mut own) = self.own.clone() {
            // The manifest has every parent that these operations need.
            let _ = json_patch::patch(&mut own, &operations);
            api.apply(path, &own).await?;
            info!("registered the webhook");
        } else {
            api.patch(path, &operations).await?;
            info!("wrote the CA bundle into the registration");
        }
        Ok(())
    }
}
