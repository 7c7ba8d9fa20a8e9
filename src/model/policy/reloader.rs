//! Stakater Reloader's annotations, with its own grammar for each value.

use serde_json::Value;

use super::{
    Declared, comma_list,
    dialect::Dialect,
    interest::{AUTO_ALL, Rule, Scope},
    pattern::Selector,
    value::{self, Trigger},
};
use crate::model::{
    json::Lenient,
    kind::{DEPLOYMENT, Kind, ROLLOUT},
    notice::quote,
    source::{SourceKind, SourceRef, Visibility},
};

pub const ROLLOUT_STRATEGY: &str = "reloader.stakater.com/rollout-strategy";

/// Reloader's flags can replace most of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReloaderKeys {
    pub auto: &'static str,
    pub search: &'static str,
    pub matches: &'static str,
    pub ignore: &'static str,
    pub pause_period: &'static str,
    pub paused_at: &'static str,
    pub config_map: TypedKeys,
    pub secret: TypedKeys,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TypedKeys {
    pub auto: &'static str,
    pub reload: &'static str,
    exclude: &'static str,
}

const PROVIDER_CLASS: TypedKeys = TypedKeys {
    auto: "secretproviderclass.reloader.stakater.com/auto",
    reload: "secretproviderclass.reloader.stakater.com/reload",
    exclude: "secretproviderclasses.exclude.reloader.stakater.com/reload",
};

impl Default for ReloaderKeys {
    fn default() -> Self {
        Self {
            auto: "reloader.stakater.com/auto",
            search: "reloader.stakater.com/search",
            matches: "reloader.stakater.com/match",
            ignore: "reloader.stakater.com/ignore",
            pause_period: "deployment.reloader.stakater.com/pause-period",
            paused_at: "deployment.reloader.stakater.com/paused-at",
            config_map: TypedKeys {
                auto: "configmap.reloader.stakater.com/auto",
                reload: "configmap.reloader.stakater.com/reload",
                exclude: "configmaps.exclude.reloader.stakater.com/reload",
            },
            secret: TypedKeys {
                auto: "secret.reloader.stakater.com/auto",
                reload: "secret.reloader.stakater.com/reload",
                exclude: "secrets.exclude.reloader.stakater.com/reload",
            },
        }
    }
}

impl ReloaderKeys {
    fn typed(&self) -> [(SourceKind, TypedKeys); 3] {
        [
            (SourceKind::ConfigMap, self.config_map),
            (SourceKind::Secret, self.secret),
            (SourceKind::ProviderClass, PROVIDER_CLASS),
        ]
    }

    /// Those that opt a workload in.
    pub fn opt_ins(&self) -> Vec<&'static str> {
        self.typed()
            .into_iter()
            .flat_map(|(_, keys)| [keys.auto, keys.reload])
            .chain([self.auto, self.search])
            .collect()
    }

    pub fn all(&self) -> Vec<&'static str> {
        let others = [self.matches, self.ignore, self.pause_period, self.paused_at, ROLLOUT_STRATEGY];
        [self.opt_ins(), self.typed().map(|(_, keys)| keys.exclude).into(), others.into()].concat()
    }
}

pub fn visibility<'a>(keys: &ReloaderKeys, annotation: impl Fn(&str) -> Option<&'a str>) -> Visibility {
    match (annotation(keys.ignore), annotation(keys.matches)) {
        (Some("true"), _) => Visibility::Hidden,
        (_, Some("true")) => Visibility::Marked,
        _ => Visibility::Plain,
    }
}

pub fn read(workload: &Kind, object: &Value, dialect: &Dialect, declared: &mut Declared) {
    let (keys, template) = (&dialect.reloader, object.at(workload.template));
    for (kind, TypedKeys { auto, reload, exclude }) in keys.typed() {
        // Any of these on the workload, whatever its value, hides the template's for this kind of source.
        let on_workload = [keys.auto, keys.search, auto, reload].iter().any(|key| object.annotation(key).is_some());
        let chosen = if on_workload { object } else { template };

        let patterns = declared.selectors(reload, comma_list(chosen.annotation(reload)), |item| pattern(kind, item));
        let scope = if dialect.names_come_and_go { Scope::Listed } else { Scope::Matching };
        let rules = &mut declared.interest.rules;
        rules.extend(patterns.into_iter().map(|selector| Rule { by: reload, scope: scope(selector.into()) }));
        if chosen.annotation(keys.search) == Some("true") {
            rules.push(Rule { by: keys.search, scope: Scope::Marked(kind) });
        }
        let is_unsaid = [keys.auto, auto].iter().all(|key| chosen.annotation(key).is_none_or(str::is_empty));
        let by_flag =
            (dialect.auto_all && is_unsaid && !declared.declines_auto && !workload.reruns()).then_some(AUTO_ALL);
        if let Some(by) =
            [keys.auto, auto].into_iter().find(|key| chosen.annotation(key).is_some_and(is_go_true)).or(by_flag)
        {
            rules.push(Rule { by, scope: Scope::Referenced(kind) });
        }
        let name = |item: &str| SourceRef::new(kind, item).map(Selector::name).ok_or("exclusions are exact names");
        let excluded = declared.selectors(exclude, comma_list(object.annotation(exclude)), name);
        declared.interest.ignored.extend(excluded);
    }
    if *workload == ROLLOUT && object.annotation(ROLLOUT_STRATEGY) == Some("restart") {
        declared.settings.get_or_insert_default().trigger.get_or_insert(Trigger::RestartAt);
    }
    if let Some(period) = object.annotation(keys.pause_period) {
        read_pause_period(workload, keys.pause_period, period, declared);
    }
}

fn read_pause_period(workload: &Kind, key: &str, text: &str, declared: &mut Declared) {
    match value::duration(text.trim_start_matches('-')) {
        _ if *workload != DEPLOYMENT => {
            declared.report(key, format!("{key} is for Deployments, and does nothing here"))
        }
        Ok(_) if text.starts_with('-') => {}
        Ok(period) => declared.settings.get_or_insert_default().gather = Some(period),
        Err(why) => {
            let problem = format!("{key}: cannot read {}: {why}", quote(text));
            declared.settings.get_or_insert_default().unreadable.get_or_insert(problem.clone());
            declared.report(key, problem);
        }
    }
}

/// Go's `strconv.ParseBool`.
pub fn is_go_true(text: &str) -> bool {
    matches!(text, "1" | "t" | "T" | "true" | "True" | "TRUE")
}

fn pattern(kind: SourceKind, item: &str) -> Result<Selector, &'static str> {
    // Most items are plain names, which need no compiling. A dot is a wildcard.
    match SourceRef::new(kind, item) {
        Some(source) if !item.contains('.') => Ok(Selector::name(source)),
        _ => Selector::regex(kind, item),
    }
}
