//! Stakater Reloader's annotations, with its own grammar for each value.

use serde_json::Value;

use super::{
    declared::{Declared, comma_list},
    dialect::Dialect,
    interest::{AUTO_ALL, Rule, Selection},
    pattern::{Budget, Selector},
    reloader_keys::{ROLLOUT_STRATEGY, ReloaderKeys, TypedKeys},
    trigger::Trigger,
    value,
};
use crate::model::{
    json::Lenient,
    source::{SourceKind, SourceRef, Visibility},
    text::quote,
    workload::{
        Kind,
        kind::{DEPLOYMENT, ROLLOUT},
    },
};

pub fn visibility<'a>(keys: &ReloaderKeys, annotation: impl Fn(&str) -> Option<&'a str>) -> Visibility {
    match (annotation(keys.ignore), annotation(keys.matches)) {
        (Some("true"), _) => Visibility::Hidden,
        (_, Some("true")) => Visibility::Matched,
        _ => Visibility::Plain,
    }
}

pub fn read(workload: &Kind, object: &Value, dialect: &Dialect, declared: &mut Declared) {
    let (keys, template) = (&dialect.reloader, object.at(workload.template));
    for (kind, typed @ TypedKeys { auto, reload, exclude }) in keys.typed() {
        let chosen = if hiding_key(keys, typed, object).is_some() { object } else { template };

        let patterns = declared
            .selectors(reload, comma_list(chosen.annotation(reload)), |item, budget| pattern(kind, item, budget));
        let select = if dialect.names_come_and_go { Selection::Listed } else { Selection::Matching };
        let rules = &mut declared.interest.rules;
        rules.extend(patterns.into_iter().map(|selector| Rule { by: reload, selection: select(selector.into()) }));
        if chosen.annotation(keys.search) == Some("true") {
            rules.push(Rule { by: keys.search, selection: Selection::Matched(kind) });
        }
        let is_unsaid = [keys.auto, auto].iter().all(|key| chosen.annotation(key).is_none_or(str::is_empty));
        let by_flag =
            (dialect.auto_all && is_unsaid && !declared.declines_auto && !workload.is_batch()).then_some(AUTO_ALL);
        if let Some(by) =
            [keys.auto, auto].into_iter().find(|key| chosen.annotation(key).is_some_and(is_go_true)).or(by_flag)
        {
            rules.push(Rule { by, selection: Selection::Referenced(kind) });
        }
        let name =
            |item: &str, _: &mut _| SourceRef::new(kind, item).map(Selector::name).ok_or("exclusions are exact names");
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

/// Any of these on the workload, whatever its value, hides the template's for that kind of source.
fn hiding_key(keys: &ReloaderKeys, typed: TypedKeys, object: &Value) -> Option<&'static str> {
    keys.opt_ins_for(typed).into_iter().find(|key| object.annotation(key).is_some())
}

/// Each annotation that is not read where it stands, and why.
pub fn misplaced(workload: &Kind, object: &Value, keys: &ReloaderKeys) -> Vec<(&'static str, String)> {
    let template = object.at(workload.template);
    let is_anywhere = |key: &str| object.annotation(key).or_else(|| template.annotation(key)).is_some();
    // Kustomize's `commonAnnotations` puts a copy on the template, and nothing is lost by that.
    let is_on_template = |key: &str| template.annotation(key).is_some_and(|text| object.annotation(key) != Some(text));
    let why = |key: &str| match key {
        _ if key == keys.matches || key == keys.ignore => {
            is_anywhere(key).then(|| "belongs on a ConfigMap or a Secret, and does nothing here".to_owned())
        }
        ROLLOUT_STRATEGY if *workload != ROLLOUT => {
            is_anywhere(key).then(|| "is for Argo Rollouts, and does nothing here".to_owned())
        }
        _ if key == keys.paused_at || !is_on_template(key) => None,
        _ if key == keys.pause_period && *workload != DEPLOYMENT => {
            Some("is for Deployments, and does nothing here".to_owned())
        }
        _ if keys.opt_ins().contains(&key) => {
            let typed = keys.typed().map(|(_, typed)| typed).into_iter();
            let served = typed.filter(|typed| keys.opt_ins_for(*typed).contains(&key));
            let hiding: Vec<_> = served.map(|typed| hiding_key(keys, typed, object)).collect::<Option<_>>()?;
            Some(format!("is not read on the pod template while the {workload} has {}; move it there", hiding.first()?))
        }
        _ => Some(format!("is not read on the pod template; move it to the {workload}'s own annotations")),
    };
    keys.all().into_iter().filter_map(|key| Some((key, why(key)?))).collect()
}

fn read_pause_period(workload: &Kind, key: &str, text: &str, declared: &mut Declared) {
    match value::duration(text.trim_start_matches('-')) {
        _ if *workload != DEPLOYMENT => {
            declared.report(key, format!("{key} is for Deployments, and does nothing here"))
        }
        Ok(_) if text.starts_with('-') => {}
        Ok(period) => declared.settings.get_or_insert_default().pause_period = Some(period),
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

fn pattern(kind: SourceKind, item: &str, budget: &mut Budget) -> Result<Selector, &'static str> {
    // Most items are plain names, which need no compiling. A dot is a wildcard.
    match SourceRef::new(kind, item) {
        Some(source) if !item.contains('.') => Ok(Selector::name(source)),
        _ => Selector::regex(kind, item, budget),
    }
}
