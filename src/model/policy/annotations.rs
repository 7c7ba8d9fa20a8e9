//! Reading an object's annotations in all dialects at once.

use serde_json::Value;

use super::{
    declared::{Declared, Problem, Setting},
    dialect::{Dialect, WAVE_OPT_IN},
    interest::{Rule, Selection},
    native, reloader,
    reloader_keys::ROLLOUT_STRATEGY,
    wave,
};
use crate::model::{
    annotation::{AUTO, PREFIX, RERUN, TRIGGER},
    json::Lenient,
    source::Visibility,
    workload::Kind,
};

pub fn declared(kind: &Kind, namespace: &str, object: &Value, dialect: &Dialect) -> Declared {
    let mut declared = native::read(kind, object);
    reloader::read(kind, object, dialect, &mut declared);
    for Problem { annotation, message } in dialect.misplaced(kind, object) {
        declared.report(&annotation, message);
    }
    if kind.is_batch() {
        keep_only_if_rerun(&mut declared);
    } else {
        wave::read(object, namespace, dialect, &mut declared);
    }
    note_other_dialects(kind, object, dialect, &mut declared);
    declared.interest.rules.shrink_to_fit();
    declared
}

impl Dialect {
    /// The other tools' annotations that stand where they are not read. Those tools say nothing of them.
    pub fn misplaced(&self, workload: &Kind, object: &Value) -> Vec<Problem> {
        let found =
            reloader::misplaced(workload, object, &self.reloader).into_iter().chain(wave::misplaced(workload, object));
        found.map(|(key, why)| Problem { annotation: key.to_owned(), message: format!("{key} {why}") }).collect()
    }
}

/// Reloader's and Wave's words for a setting keep a namespace's default away, as restamp's own do.
fn note_other_dialects(kind: &Kind, object: &Value, dialect: &Dialect, declared: &mut Declared) {
    let said = |name, annotation| {
        let text = [object, object.at(kind.template)].into_iter().find_map(|it| it.annotation(annotation))?;
        (!text.is_empty()).then(|| Setting { name, annotation, text: text.into() })
    };
    let keys = &dialect.reloader;
    let for_all_sources = [keys.auto, WAVE_OPT_IN].into_iter().filter_map(|annotation| said(AUTO, annotation));
    let for_one_kind = keys.typed().into_iter().filter_map(|(_, typed)| said(AUTO, typed.auto));
    let refusals = for_one_kind.filter(|setting| !reloader::is_go_true(&setting.text));
    let has_strategy = declared.setting(|settings| settings.trigger).is_some() && !declared.says(TRIGGER);
    let strategy = said(TRIGGER, ROLLOUT_STRATEGY).filter(|_| has_strategy);
    declared.said =
        std::mem::take(&mut declared.said).into_iter().chain(for_all_sources).chain(refusals).chain(strategy).collect();
}

/// The next scheduled run reads new config anyway, so a Job is started only for those who ask.
fn keep_only_if_rerun(declared: &mut Declared) {
    let rules = &mut declared.interest.rules;
    let asks_reloader = rules.iter().any(|rule| !rule.by.starts_with(PREFIX));
    if !declared.rerun.unwrap_or(asks_reloader) {
        rules.clear();
    } else if rules.is_empty() {
        rules.push(Rule { by: RERUN, selection: Selection::Consumed });
    }
}

/// What a source's annotations say, in any dialect.
pub fn visibility<'a>(dialect: &Dialect, annotation: impl Fn(&str) -> Option<&'a str>) -> Visibility {
    if native::hides(&annotation) { Visibility::Hidden } else { reloader::visibility(&dialect.reloader, annotation) }
}
