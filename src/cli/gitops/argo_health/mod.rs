//! Argo CD's health checks for the built-in kinds, which read the label `restamp.dev/state`.
//!
//! Each script is `common.lua` and then the kind's own file. They use no library, since Argo CD opens `string` and
//! `math` only on request.
//!
//! `stuck` is Degraded too. It is to the other kinds what a missed progress deadline is to a Deployment, which Argo CD
//! calls Degraded. As Progressing, it would keep a sync open for ever, and no sync of a fix could begin.

const COMMON: &str = include_str!("common.lua");
const BY_KIND: [(&str, &str); 3] = [
    ("Deployment", include_str!("deployment.lua")),
    ("StatefulSet", include_str!("stateful_set.lua")),
    ("DaemonSet", include_str!("daemon_set.lua")),
];

const HEADING: &str = "\
# Merge this into the ConfigMap argocd-cm. It replaces any health check that is there for these kinds.
#   kubectl -n argocd patch configmap argocd-cm --type merge --patch-file THIS_FILE
data:";

/// A merge patch for `argocd-cm`.
pub fn patch() -> String {
    let mut lines = vec![HEADING.to_owned()];
    for (kind, script) in BY_KIND {
        lines.push(format!("  resource.customizations.health.apps_{kind}: |"));
        lines.extend(COMMON.lines().chain(script.lines()).map(|line| format!("    {line}").trim_end().to_owned()));
    }
    lines.join("\n")
}
