//! Reloader installed with no chart: a Deployment, whose settings are its flags and variables.

use serde_json::{Map, Value, json};

use super::{
    conversion::Conversion,
    release::{Release, first_text},
    shape,
};
use crate::{
    cli::manifests::Document,
    model::{json::Lenient, text::quote},
};

/// Each flag that renames an annotation, and its key in the values of Reloader's chart and of restamp's.
pub const ANNOTATIONS: [(&str, &str); 10] = [
    ("--auto-annotation", "auto"),
    ("--configmap-auto-annotation", "configmap_auto"),
    ("--secret-auto-annotation", "secret_auto"),
    ("--configmap-annotation", "configmap"),
    ("--secret-annotation", "secret"),
    ("--auto-search-annotation", "search"),
    ("--search-match-annotation", "match"),
    ("--ignore-annotation", "ignore"),
    ("--pause-deployment-annotation", "pausePeriod"),
    ("--pause-deployment-time-annotation", "pauseTime"),
];

/// When one of these is repeated, its values add up. Of any other, the last counts.
const LISTS: [&str; 6] = [
    "--namespaces",
    "--namespaces-to-ignore",
    "--namespace-selector",
    "--resource-label-selector",
    "--resources-to-ignore",
    "--ignored-workload-types",
];

const NEEDLESS_FLAGS: [&str; 6] = [
    "--reload-strategy",
    "--sync-after-restart",
    "--is-Argo-Rollouts",
    "--enable-ha",
    "--enable-pprof",
    "--pprof-addr",
];

const NEEDLESS_VARIABLES: [&str; 6] =
    ["GOMAXPROCS", "GOMEMLIMIT", "POD_NAME", "POD_NAMESPACE", "RELOADER_NAMESPACE", "RELOADER_DEPLOYMENT_NAME"];

const WATCHED: &str = "KUBERNETES_NAMESPACE";

/// `None` unless it runs Reloader. The values are the container.
pub fn release(document: &Document) -> Option<Release> {
    let object = Some(&document.value).filter(|object| object.text("kind") == Some("Deployment"))?;
    let container =
        object.items("spec.template.spec.containers").iter().find(|it| it.text("image").is_some_and(is_reloader))?;
    let (name, namespace) = (first_text(object, &["metadata.name"]), first_text(object, &["metadata.namespace"]));
    Some(Release { name, namespace, values: container.clone(), ..Release::at(document) })
}

/// Other projects have a `config-reloader`, and a mirror may drop the owner or fold it into the name.
fn is_reloader(image: &str) -> bool {
    let image = image.to_ascii_lowercase();
    let name = image.rsplit('/').next().and_then(|last| last.split([':', '@']).next()).unwrap_or_default();
    name == "reloader" || (name.contains("reloader") && image.contains("stakater"))
}

/// `home` is the namespace that Reloader is installed in.
pub fn convert(container: &Value, home: &str) -> Conversion {
    let (flags, mut notes) = flags_of(container);
    notes.push("only the flags and variables of Reloader's Deployment were read, and not how its pods are run".into());
    let mut flags = Conversion::new(flags.into(), notes);
    NEEDLESS_FLAGS.iter().for_each(|flag| flags.dismiss(flag, "is not needed"));
    following(&mut flags);
    namespaces(&mut flags, container, home);
    sources_and_kinds(&mut flags);
    flags.carry("--log-format", "log.format", shape::log_format);
    flags.carry("--log-level", "log.level", shape::log_level);
    if flags.take("--webhook-url", shape::text).is_some() {
        flags.set("dryRun", true);
        flags.note("--webhook-url became a dry run; put the URL into notifications.secretName".to_owned());
    }
    environment(&mut flags, container);
    flags
}

/// Also a note on any argument that is no flag.
fn flags_of(container: &Value) -> (Map<String, Value>, Vec<String>) {
    // The first word of a command is the program.
    let words = container.items("command").iter().skip(1).chain(container.items("args"));
    let mut words = words.map(|word| shape::text(word).unwrap_or_default()).peekable();
    let (mut flags, mut has_others) = (Map::new(), false);
    while let Some(word) = words.next() {
        let (flag, value) = word.split_once('=').map_or((&*word, None), |(flag, value)| (flag, Some(value.to_owned())));
        if !flag.starts_with("--") || flag.contains(char::is_whitespace) {
            has_others = true;
            continue;
        }
        let value = value.or_else(|| words.next_if(|next| !next.starts_with('-'))).unwrap_or_else(|| "true".to_owned());
        let earlier = flags.get(flag).and_then(Value::as_str).filter(|_| LISTS.contains(&flag));
        let value = earlier.map_or(value.clone(), |earlier| format!("{earlier},{value}"));
        flags.insert(flag.to_owned(), value.into());
    }
    let note = "an argument that is not written as --flag=value was not read, nor any flag inside it";
    (flags, has_others.then(|| note.to_owned()).into_iter().collect())
}

fn following(flags: &mut Conversion) {
    flags.carry("--auto-reload-all", "follow.all", shape::boolean);
    flags.carry("--enable-csi-integration", "follow.csi", shape::boolean);
    for (flag, key) in ANNOTATIONS {
        flags.carry(flag, &format!("follow.reloaderAnnotations.{key}"), shape::annotation_key);
    }
    // Reloader reads these as strings, and only `true` switches one on.
    let is_on = |flag: &&str| flags.take(flag, shape::text).is_some_and(|value| value == "true");
    let on = ["--reload-on-create", "--reload-on-delete"].into_iter().filter(is_on);
    let on: Vec<_> = on.map(|flag| format!("{flag}=true")).collect();
    flags.set("extraArgs", on);
}

fn namespaces(flags: &mut Conversion, container: &Value, home: &str) {
    let Some(listed) = flags.take("--namespaces", shape::namespaces).or_else(|| watched(flags, container, home)) else {
        flags.carry("--namespace-selector", "scope.namespaceSelector", shape::selector);
        flags.carry("--namespaces-to-ignore", "scope.ignoredNamespaces", shape::namespaces);
        return;
    };
    flags.set("scope.namespaces", listed);
    for flag in ["--namespace-selector", "--namespaces-to-ignore"] {
        flags.dismiss(flag, "has no effect with a list of namespaces");
    }
}

/// The one namespace that a variable confines Reloader to.
fn watched(flags: &mut Conversion, container: &Value, home: &str) -> Option<Vec<String>> {
    let variable = container.items("env").iter().rfind(|variable| variable.text("name") == Some(WATCHED))?;
    if variable.text("valueFrom.fieldRef.fieldPath") == Some("metadata.namespace") {
        flags.note(format!(
            "assumed that {home} is Reloader's own namespace, which is all that it watches; if not, give that with -n"
        ));
        return Some(vec![home.to_owned()]);
    }
    let names = shape::namespaces(variable.at("value"));
    let why = "the Deployment does not say which namespace it is; set scope.namespaces, or restamp watches all";
    names.map_err(|_| flags.leave(WATCHED, why)).ok().filter(|names| !names.is_empty())
}

fn sources_and_kinds(flags: &mut Conversion) {
    flags.carry("--resource-label-selector", "scope.sourceSelector", shape::selector);
    flags.carry("--ignored-workload-types", "scope.ignoredKinds", shape::batch_kinds);
    if let Some(key) = flags.take("--resources-to-ignore", shape::source_switch) {
        flags.set("scope", json!({key: false}));
    }
}

fn environment(flags: &mut Conversion, container: &Value) {
    let mut kept = Vec::new();
    for variable in container.items("env") {
        match variable.text("name").unwrap_or_default() {
            WATCHED => {}
            name if NEEDLESS_VARIABLES.contains(&name) => flags.note(format!("{name} is not needed")),
            name => {
                if let Some(from) =
                    first_text(variable, &["valueFrom.secretKeyRef.name", "valueFrom.configMapKeyRef.name"])
                {
                    flags.note(format!(
                        "{} comes from {}; copy that to restamp's namespace",
                        quote(name),
                        quote(&from)
                    ));
                }
                kept.push(variable.clone());
            }
        }
    }
    flags.set("extraEnv", kept);
    if !container.items("envFrom").is_empty() {
        flags.leave("envFrom", "its variables are not in the Deployment; add those that you need to extraEnv");
    }
}
