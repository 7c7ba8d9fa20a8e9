//! Reloader's Helm values, as restamp's.

use serde_json::{Map, Value, json};

use crate::model::json::Lenient;

/// Values that mean the same under another name. Resources do not: a request for Reloader may exceed our limit.
const RENAMED: [(&str, &str); 16] = [
    ("autoReloadAll", "follow.all"),
    ("enableCSIIntegration", "follow.csi"),
    ("custom_annotations", "follow.reloaderAnnotations"),
    ("namespaceSelector", "scope.namespaceSelector"),
    ("resourceLabelSelector", "scope.sourceSelector"),
    ("logFormat", "log.format"),
    ("deployment.nodeSelector", "nodeSelector"),
    ("deployment.tolerations", "tolerations"),
    ("deployment.affinity", "affinity"),
    ("deployment.topologySpreadConstraints", "topologySpreadConstraints"),
    ("deployment.priorityClassName", "priorityClassName"),
    ("deployment.pod.annotations", "podAnnotations"),
    ("serviceAccount.annotations", "serviceAccount.annotations"),
    ("serviceMonitor.enabled", "metrics.serviceMonitor"),
    ("netpol.enabled", "networkPolicy.enabled"),
    ("netpol.from", "networkPolicy.metricsFrom"),
];

const NEEDLESS: [&str; 8] = [
    "reloadStrategy",
    "syncAfterRestart",
    "isArgoRollouts",
    "enableHA",
    "enablePProf",
    "pprofAddr",
    "readOnlyRootFileSystem",
    "podDisruptionBudget",
];

/// Returns restamp's values, and a note on each of Reloader's that was not carried over.
/// `namespace` is the one that Reloader is installed in.
pub fn convert(theirs: &Value, namespace: &str) -> (Value, Vec<String>) {
    let mut conversion = Conversion { left: theirs.at("reloader").clone(), ours: json!({}), notes: Vec::new() };
    for (from, to) in RENAMED {
        let value = conversion.take(from);
        conversion.set(to, value);
    }
    conversion.scope(namespace);
    conversion.process();
    conversion.security_context();
    for name in NEEDLESS {
        if !is_unset(&conversion.take(name)) {
            conversion.notes.push(format!("reloader.{name} is not needed"));
        }
    }
    let Conversion { left, ours, mut notes } = conversion;
    leftovers("reloader", &left, &mut notes);
    for (name, _) in
        theirs.as_object().into_iter().flatten().filter(|(name, value)| *name != "reloader" && !is_unset(value))
    {
        notes.push(format!("{name} was not carried over"));
    }
    (ours, notes)
}

struct Conversion {
    left: Value,
    ours: Value,
    notes: Vec<String>,
}

impl Conversion {
    fn take(&mut self, path: &str) -> Value {
        self.left.pointer_mut(&format!("/{}", path.replace('.', "/"))).map(Value::take).unwrap_or_default()
    }

    fn is_on(&mut self, path: &str) -> bool {
        let value = self.take(path);
        value == true || value == "true"
    }

    /// A list, or one string with commas.
    fn names(&mut self, path: &str) -> Vec<String> {
        let value = self.take(path);
        let texts = value.as_array().map_or_else(|| vec![&value], |items| items.iter().collect());
        texts
            .iter()
            .filter_map(|text| text.as_str())
            .flat_map(|text| text.split(','))
            .map(|name| name.trim().to_owned())
            .filter(|name| !name.is_empty())
            .collect()
    }

    fn set(&mut self, path: &str, value: impl Into<Value>) {
        let value = value.into();
        if value == false || !is_unset(&value) {
            json_patch::merge(&mut self.ours, &path.rsplit('.').fold(value, |inner, name| json!({name: inner})));
        }
    }

    fn scope(&mut self, namespace: &str) {
        let (mut listed, ignored) = (self.names("namespaces"), self.names("ignoreNamespaces"));
        let is_global = self.take("watchGlobally");
        if (is_global == false || is_global == "false" || !listed.is_empty())
            && !listed.iter().any(|name| name == namespace)
        {
            listed.push(namespace.to_owned());
            self.notes.push(format!(
                "took {namespace} for Reloader's own namespace, which it also watches; -n names another"
            ));
        }
        if !listed.is_empty() && !self.ours.at("scope.namespaceSelector").is_null() {
            json_patch::merge(&mut self.ours, &json!({"scope": {"namespaceSelector": null}}));
            self.notes.push("reloader.namespaceSelector has no effect with a list of namespaces".to_owned());
        }
        self.set("scope.namespaces", listed);
        self.set("scope.ignoredNamespaces", ignored);
        for (from, to) in [("ignoreSecrets", "scope.secrets"), ("ignoreConfigMaps", "scope.configMaps")] {
            if self.is_on(from) {
                self.set(to, false);
            }
        }
        let kinds =
            [("ignoreJobs", "jobs"), ("ignoreCronJobs", "cronjobs")].into_iter().filter(|(from, _)| self.is_on(from));
        let kinds: Vec<_> = kinds.map(|(_, kind)| kind).collect();
        self.set("scope.ignoredKinds", kinds);
    }

    /// A null here is how a Helm value is taken away, so that OpenShift can pick the user.
    fn security_context(&mut self) {
        let mut context =
            if let Value::Object(members) = self.take("deployment.securityContext") { members } else { Map::new() };
        if self.is_on("isOpenshift") || context.get("runAsUser").is_some_and(Value::is_null) {
            context.extend(["runAsUser", "runAsGroup"].map(|field| (field.to_owned(), Value::Null)));
        }
        if let Some(ours) = self.ours.as_object_mut().filter(|_| !context.is_empty()) {
            ours.insert("podSecurityContext".to_owned(), context.into());
        }
    }

    fn process(&mut self) {
        let level = self.take("logLevel");
        self.set(
            "log.level",
            match level.as_str() {
                Some("warning") => "warn".into(),
                Some("fatal" | "panic") => "error".into(),
                _ => level,
            },
        );
        // One replica is Reloader's default, and too few for a webhook.
        let replicas = self.take("deployment.replicas").as_u64().filter(|replicas| *replicas > 2);
        self.set("replicas", replicas);

        let switches = [("reloadOnCreate", "--reload-on-create=true"), ("reloadOnDelete", "--reload-on-delete=true")];
        let flags: Vec<_> =
            switches.into_iter().filter(|(from, _)| self.is_on(from)).map(|(_, flag)| flag.to_owned()).collect();
        // Reloader's chart passes it on only beside custom annotations, and Reloader then restarts nothing.
        if !is_unset(&self.take("webhookUrl")) {
            let is_in_effect = !self.ours.at("follow.reloaderAnnotations").is_null();
            self.set("dryRun", is_in_effect);
            self.notes.push(if is_in_effect {
                "reloader.webhookUrl became a dry run; put the URL into notifications.secretName".to_owned()
            } else {
                "reloader.webhookUrl was left out: Reloader's chart does not use it either".to_owned()
            });
        }
        self.set("extraArgs", flags);

        let mut variables = Vec::new();
        let mut members = |path| if let Value::Object(members) = self.take(path) { members } else { Map::new() };
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        variables.extend(
            members("deployment.env.open").iter().map(|(name, value)| json!({"name": name, "value": text(value)})),
        );
        variables.extend(
            members("deployment.env.field")
                .iter()
                .map(|(name, path)| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}})),
        );
        for (secret, keys) in members("deployment.env.existing") {
            let from = |(name, key)| json!({"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}});
            variables.extend(keys.as_object().into_iter().flatten().map(from));
        }
        // The values are credentials, and do not belong in what is printed.
        for name in members("deployment.env.secret").keys() {
            variables.push(json!({"name": name, "valueFrom": {"secretKeyRef": {"name": "restamp-env", "key": name}}}));
            self.notes.push(format!("put {name} into a Secret named restamp-env"));
        }
        if self.is_on("enableMetricsByNamespace") {
            variables.push(json!({"name": "METRICS_COUNT_BY_NAMESPACE", "value": "enabled"}));
        }
        self.set("extraEnv", variables);
    }
}

fn is_unset(value: &Value) -> bool {
    match value {
        Value::Object(members) => members.values().all(is_unset),
        Value::Array(items) => items.is_empty(),
        _ => value.is_null() || value == "" || value == false,
    }
}

fn leftovers(path: &str, value: &Value, notes: &mut Vec<String>) {
    match value.as_object().filter(|_| matches!(path, "reloader" | "reloader.deployment")) {
        Some(members) => members.iter().for_each(|(name, inner)| leftovers(&format!("{path}.{name}"), inner, notes)),
        None => notes.extend((!is_unset(value)).then(|| format!("{path} was not carried over"))),
    }
}
