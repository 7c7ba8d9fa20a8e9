//! Flux's `healthCheckExprs` for the built-in kinds, which read the label `restamp.dev/state`.
//!
//! They replace Flux's own check, kstatus, so the `.cel` files give its verdicts. Flux itself compares the generations
//! first. It then takes the first of `inProgress`, `failed` and `current` that is true, and waits if none is.

use std::collections::BTreeSet;

use super::declaration::Owner;
use crate::model::text::list;

const IN_TROUBLE: &str =
    "metadata.?labels[?'restamp.dev/state'].orValue('') in ['failed', 'stuck', 'rolled-back', 'halted']";
const IS_ENDING: &str = "has(metadata.deletionTimestamp)";

/// What kstatus asks of one kind.
struct BuiltIn {
    kind: &'static str,
    failed: Option<&'static str>,
    current: &'static str,
}

const BUILT_IN: [BuiltIn; 3] = [
    BuiltIn {
        kind: "Deployment",
        failed: Some(include_str!("deployment_failed.cel")),
        current: include_str!("deployment.cel"),
    },
    BuiltIn { kind: "StatefulSet", failed: None, current: include_str!("stateful_set.cel") },
    BuiltIn { kind: "DaemonSet", failed: None, current: include_str!("daemon_set.cel") },
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum OnTrouble {
    /// A Kustomization then ends its health check, and is free to apply the fix.
    Fail,
    /// Flux looks at once after the upgrade that brings a fix, when the label may still be there. A `HelmRelease` that
    /// failed then would not try again by default, or would roll back to the bad config.
    Wait,
}

/// Merge patches with their comments: one for the Kustomizations among `owners`, and one for the `HelmRelease`s.
pub fn patches<'a>(owners: impl Iterator<Item = &'a Owner>) -> Vec<String> {
    let (releases, mut kustomizations): (BTreeSet<_>, BTreeSet<_>) =
        owners.partition(|owner| matches!(owner, Owner::HelmRelease(_)));
    if releases.is_empty() && kustomizations.is_empty() {
        kustomizations.insert(&Owner::Kustomization(None));
    }
    let uses = [
        (kustomizations, OnTrouble::Fail, "Flux 2.5, and spec.wait or spec.healthChecks"),
        (releases, OnTrouble::Wait, "Flux 2.8, and counts only during a Helm action that waits"),
    ];
    let patch = |(owners, on_trouble, needs)| {
        format!(
            "# Optional: merge this into {}, keeping what its lists already hold.\n\
             # - a workload whose config has failed or was undone is then not ready\n\
             # It needs {needs}.\n\
             spec:\n  healthCheckExprs:\n{}",
            list(owners),
            BUILT_IN.map(|built_in| built_in.entry(on_trouble)).join("\n")
        )
    };
    uses.into_iter().filter(|(owners, ..)| !owners.is_empty()).map(patch).collect()
}

impl BuiltIn {
    fn entry(&self, on_trouble: OnTrouble) -> String {
        let trouble_if = |wanted| (on_trouble == wanted).then_some(IN_TROUBLE);
        let any_of = [
            ("inProgress", [Some(IS_ENDING), trouble_if(OnTrouble::Wait)]),
            ("failed", [self.failed, trouble_if(OnTrouble::Fail)]),
            ("current", [Some(self.current), None]),
        ];
        let mut lines = vec!["  - apiVersion: apps/v1".to_owned(), format!("    kind: {}", self.kind)];
        for (field, terms) in any_of {
            let expression = terms.into_iter().flatten().map(str::trim_end).collect::<Vec<_>>().join("\n|| ");
            lines.extend((!expression.is_empty()).then(|| format!("    {field}: |")));
            lines.extend(expression.lines().map(|line| format!("      {line}")));
        }
        lines.join("\n")
    }
}
