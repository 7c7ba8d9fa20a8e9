//! restamp's own annotations.

use std::sync::Arc;

use serde_json::Value;

use super::{
    choice::Choice,
    declared::{Declared, Setting, Settings},
    interest::{Rule, Selection},
    pattern::Selector,
    value,
};
use crate::model::{
    annotation::{
        APPROVED, AUTO, BAKE, DURING_ROLLOUT, ENABLED, FREEZE, IGNORE, IN_PLACE, MARKS, MIN_INTERVAL, NOTIFY,
        ON_FAILURE, PIN, PREFIX, RERUN, RERUN_OF, SETTINGS, SETTLE, SOURCES, STAGE, TRIGGER, WINDOW,
    },
    json::Lenient,
    text::quote,
    workload::Kind,
};

pub fn hides<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> bool {
    annotation(IGNORE).is_some_and(|text| value::boolean(text) == Ok(true))
}

pub fn read(kind: &Kind, object: &Value) -> Declared {
    let mut reader = Reader { object, template: object.at(kind.template), declared: Declared::default() };
    // If one of these six cannot be read, restarts are held: the owner meant it to hold them back.
    // They are read first, since only so many problems are kept.
    let trigger = reader.value(TRIGGER, str::parse);
    let window = reader.value(WINDOW, str::parse).map(Arc::new);
    let min_interval = reader.value(MIN_INTERVAL, value::duration);
    let stage = reader.value(STAGE, value::stage);
    reader.declared.in_place = reader.choice(IN_PLACE).map(Arc::new);
    let pin = reader.choice(PIN).filter(Choice::is_on);
    let unreadable = reader.declared.problems.first().map(|problem| problem.message.clone());

    reader.declared.disabled = reader.value(ENABLED, value::boolean) == Some(false);
    reader.declared.rerun = reader.value(RERUN, value::boolean);
    let auto = reader.value(AUTO, value::boolean);
    reader.declared.declines_auto = auto == Some(false);
    if auto == Some(true) {
        reader.declared.interest.rules.push(Rule { by: AUTO, selection: Selection::Consumed });
    }
    let listed = reader
        .list(SOURCES)
        .into_iter()
        .map(|selector| Rule { by: SOURCES, selection: Selection::Listed(selector.into()) });
    reader.declared.interest.rules.extend(listed);
    match pin {
        Some(pin) if kind.can_pin() => {
            reader.declared.interest.rules.push(Rule { by: PIN, selection: Selection::Pinned(pin.into()) })
        }
        Some(_) => {
            reader.declared.report(PIN, format!("{PIN} does nothing on a {kind}: each new pod reads the latest config"))
        }
        None => {}
    }
    reader.declared.interest.ignored = reader.list(IGNORE);

    let (bake, on_failure) = (reader.value(BAKE, value::duration), reader.value(ON_FAILURE, str::parse));
    let settings = Settings {
        bake,
        on_failure,
        bars_undo: bake.is_some() != reader.text(BAKE).is_some()
            || on_failure.is_some() != reader.text(ON_FAILURE).is_some(),
        trigger,
        window,
        min_interval,
        stage,
        unreadable,
        pause_period: None,
        settle: reader.value(SETTLE, value::duration),
        during_rollout: reader.value(DURING_ROLLOUT, str::parse),
        // The whole `pending` line may be pasted, and a chart may leave the value empty.
        approved: reader.value(APPROVED, |text| text.split_whitespace().next().map(str::parse).transpose()).flatten(),
    };
    reader.report_unknown_keys();
    let said = SETTINGS.into_iter().filter(|name| *name != APPROVED);
    reader.declared.said = said.filter_map(|name| Some(Setting::native(name, reader.text(name)?))).collect();
    reader.declared.settings = (settings != Settings::default()).then(|| settings.into());
    reader.declared
}

struct Reader<'a> {
    object: &'a Value,
    template: &'a Value,
    declared: Declared,
}

impl<'a> Reader<'a> {
    fn text(&self, key: &str) -> Option<&'a str> {
        self.object.annotation(key).or_else(|| self.template.annotation(key))
    }

    fn value<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, &'static str>) -> Option<T> {
        let text = self.text(key)?;
        parse(text).map_err(|why| self.declared.report(key, format!("{key}: cannot read {}: {why}", quote(text)))).ok()
    }

    fn list(&mut self, key: &'static str) -> Vec<Selector> {
        let Some(text) = self.text(key) else { return Vec::new() };
        let spaced = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let tidy = spaced.replace(" /", "/").replace("/ ", "/").replace(" :", ":").replace(": ", ":");
        // A lone dash is the bullet of a YAML list that was written inside the string.
        let items = tidy.split([',', ';', ' ']).filter(|item| !item.is_empty() && *item != "-");
        self.declared.selectors(key, items, Selector::glob)
    }

    fn choice(&mut self, key: &'static str) -> Option<Choice> {
        match self.text(key)? {
            text if text.contains('/') || text.trim().is_empty() => Some(Choice::Listed(self.list(key))),
            _ => {
                let is_on = |text: &str| value::boolean(text).or(Err("use true, false, or a list such as secret/db"));
                Some(if self.value(key, is_on)? { Choice::All } else { Choice::Listed(Vec::new()) })
            }
        }
    }

    fn report_unknown_keys(&mut self) {
        let keys = [self.object, self.template].into_iter().flat_map(|object| object.pairs("metadata.annotations"));
        for (key, _) in keys.filter(|(key, _)| {
            key.starts_with(PREFIX) && !SETTINGS.contains(key) && !MARKS.contains(key) && *key != RERUN_OF
        }) {
            let nearest = SETTINGS.into_iter().min_by_key(|known| strsim::damerau_levenshtein(known, key));
            self.declared.report(
                key,
                match nearest {
                    _ if [FREEZE, NOTIFY].contains(&key) => {
                        format!("{key} belongs on a Namespace, and does nothing here")
                    }
                    Some(known) => format!("{} is not a restamp annotation; the nearest is {known}", quote(key)),
                    None => continue,
                },
            );
        }
    }
}
