//! The values that say what Reloader does: what it follows, where, and what it reports.

use serde_json::{Value, json};

use super::{
    conversion::{Conversion, is_empty},
    deployment::ANNOTATIONS,
    shape,
};
use crate::model::json::Lenient;

const NEEDLESS: [&str; 11] = [
    "reloadStrategy",
    "syncAfterRestart",
    "isArgoRollouts",
    "enableHA",
    "enablePProf",
    "pprofAddr",
    "readOnlyRootFileSystem",
    "legacy",
    "deployment.gomaxprocsOverride",
    "deployment.gomemlimitOverride",
    // The chart sets it itself, and an apply refuses a variable that is there twice.
    "deployment.env.field.POD_NAME",
];

/// `home` is the namespace that Reloader is installed in.
pub fn carry(values: &mut Conversion, home: &str) {
    for name in NEEDLESS {
        values.dismiss(&format!("reloader.{name}"), "is not needed");
    }
    following(values);
    namespaces(values, home);
    sources_and_kinds(values);
    values.carry("reloader.logFormat", "log.format", shape::log_format);
    values.carry("reloader.logLevel", "log.level", shape::log_level);
    webhook_url(values);
    environment(values);
}

fn following(values: &mut Conversion) {
    for (from, to) in [("reloader.autoReloadAll", "follow.all"), ("reloader.enableCSIIntegration", "follow.csi")] {
        let is_on = values.switch(from);
        values.set(to, is_on);
    }
    for (_, name) in ANNOTATIONS {
        let (from, to) = (format!("reloader.custom_annotations.{name}"), format!("follow.reloaderAnnotations.{name}"));
        values.carry(&from, &to, shape::annotation_key);
    }
    let flags = [
        ("reloader.reloadOnCreate", "--reload-on-create=true"),
        ("reloader.reloadOnDelete", "--reload-on-delete=true"),
    ];
    let flags = switched_on(values, flags);
    values.set("extraArgs", flags);
}

fn namespaces(values: &mut Conversion, home: &str) {
    let mut listed = values.take("reloader.namespaces", shape::namespaces).unwrap_or_default();
    if values.switch("reloader.watchGlobally") != Some(false) && listed.is_empty() {
        values.carry("reloader.namespaceSelector", "scope.namespaceSelector", shape::selector);
        values.carry("reloader.ignoreNamespaces", "scope.ignoredNamespaces", shape::namespaces);
        return;
    }
    if !listed.iter().any(|name| name == home) {
        listed.push(home.to_owned());
        values.note(format!(
            "assumed that {home} is Reloader's own namespace, which it also watches; if not, give that with -n"
        ));
    }
    values.set("scope.namespaces", listed);
    for path in ["reloader.namespaceSelector", "reloader.ignoreNamespaces"] {
        values.dismiss(path, "has no effect with a list of namespaces");
    }
}

fn sources_and_kinds(values: &mut Conversion) {
    values.carry("reloader.resourceLabelSelector", "scope.sourceSelector", shape::selector);
    let ignored = [("reloader.ignoreSecrets", "scope.secrets"), ("reloader.ignoreConfigMaps", "scope.configMaps")];
    let ignored = switched_on(values, ignored);
    if let Some(source) = ignored.first() {
        values.set(source, false);
    }
    if ignored.len() > 1 {
        values.leave("reloader.ignoreConfigMaps", "with ignoreSecrets, nothing would be left to follow");
    }
    let kinds = switched_on(values, [("reloader.ignoreJobs", "jobs"), ("reloader.ignoreCronJobs", "cronjobs")]);
    values.set("scope.ignoredKinds", kinds);
}

/// What stands beside each switch that is on.
fn switched_on(values: &mut Conversion, switches: [(&str, &'static str); 2]) -> Vec<&'static str> {
    switches.into_iter().filter(|(path, _)| values.is_on(path)).map(|(_, meaning)| meaning).collect()
}

/// Reloader's chart passes it on only beside custom annotations, and Reloader then restarts nothing.
fn webhook_url(values: &mut Conversion) {
    if values.take("reloader.webhookUrl", shape::text).is_some() {
        let is_in_effect = !values.ours().at("follow.reloaderAnnotations").is_null();
        values.set("dryRun", is_in_effect);
        values.note(if is_in_effect {
            "reloader.webhookUrl became a dry run; put the URL into notifications.secretName".to_owned()
        } else {
            "reloader.webhookUrl was left out: Reloader's chart does not use it either".to_owned()
        });
    }
}

fn environment(values: &mut Conversion) {
    values.dismiss("reloader.deployment.env.open.POD_NAME", "was not carried over: restamp's chart sets it");
    let [open, field, secret] = ["open", "field", "secret"].map(|block| {
        let path = format!("reloader.deployment.env.{block}");
        let members = values.take(&path, shape::map_of_texts).into_iter().flatten();
        let (empty, given): (Vec<_>, Vec<_>) = members.partition(|(_, value)| is_empty(value));
        for (name, _) in empty {
            values.leave(&format!("{path}.{}", name.escape_debug()), "it is empty");
        }
        given.into_iter()
    });
    let from_secret = |name: &str, secret: &str, key: &Value| json!({"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}});
    let mut variables: Vec<_> = open.map(|(name, value)| json!({"name": name, "value": value})).collect();
    variables.extend(field.map(|(name, path)| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}})));
    for (secret, keys) in values.take("reloader.deployment.env.existing", shape::map).into_iter().flatten() {
        match shape::map_of_texts(&keys) {
            Ok(keys) => variables.extend(keys.iter().map(|(name, key)| from_secret(name, &secret, key))),
            Err(shape) => {
                values.leave(&format!("reloader.deployment.env.existing.{secret}"), &format!("it is not {shape}"))
            }
        }
    }
    // The values are credentials, and do not belong in what is printed.
    for (name, _) in secret {
        variables.push(from_secret(&name, "restamp-env", &name.as_str().into()));
        values.note(format!("put {name} into a Secret named restamp-env"));
    }
    if values.is_on("reloader.enableMetricsByNamespace") {
        variables.push(json!({"name": "METRICS_COUNT_BY_NAMESPACE", "value": "enabled"}));
    }
    values.set("extraEnv", variables);
}
