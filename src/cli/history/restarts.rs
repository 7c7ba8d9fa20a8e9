//! The restarts that the record and its copies tell of. Kubernetes copies a workload's annotations to its revisions.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::model::{
    group::{Group, progress},
    policy::Method,
    report::State,
    restart::{Outcome, Restart, Step},
    source::{Checksum, SourceRef},
};

#[derive(Serialize)]
pub struct Row {
    pub at: Timestamp,
    /// Empty if no revision has kept it.
    pub cause: Vec<SourceRef>,
    pub method: Option<Method>,
    pub undo: bool,
    pub outcome: String,
    /// Which pods failed and how, if they did.
    pub failure: Option<String>,
    /// `None` if no revision has kept it.
    #[serde(skip)]
    pub id: Option<Checksum>,
}

impl Row {
    pub fn method_in_words(&self) -> String {
        match self.method {
            _ if self.undo => "undo".to_owned(),
            Some(method) => method.to_string(),
            None => "<unknown>".to_owned(),
        }
    }
}

/// Oldest first. Each restart knows the time and the outcome of the one before it, even where no revision has that.
pub fn rows(group: &Group, kept: Vec<Restart>, now: Timestamp) -> Vec<Row> {
    let latest = group.last_restart().cloned();
    let restarts: BTreeMap<_, _> =
        kept.into_iter().chain(latest.clone()).map(|it| ((it.at, it.previous, it.id()), it)).collect();
    let mut rows: Vec<Row> = Vec::new();
    for restart in restarts.into_values() {
        if let Some(at) = restart.previous {
            if rows.last().is_none_or(|row| row.at < at) {
                rows.push(Row {
                    at,
                    cause: Vec::new(),
                    method: None,
                    undo: false,
                    outcome: UNKNOWN.to_owned(),
                    failure: None,
                    id: None,
                });
            }
            // A release that stored no method stored no outcomes either. Nothing follows a rerun's Job.
            let is_noted = restart.method.is_some_and(|method| method != Method::Rerun);
            if let Some(before) = rows.last_mut().filter(|row| row.at == at && is_noted) {
                before.outcome = restart.supersedes.map_or_else(|| COMPLETED.to_owned(), |it| it.to_string());
                before.failure = restart.undoes.clone().or(before.failure.take());
            }
        }
        let outcome = match restart.outcome {
            _ if restart.method == Some(Method::Rerun) => "started".to_owned(),
            _ if latest.as_ref() == Some(&restart) => outcome_so_far(group, &restart, now),
            Some(outcome) => outcome.to_string(),
            // An undo stores the failure in the same write, so the revision that failed never gets a copy of that.
            None => (if restart.is_on_trial() { UNKNOWN } else { COMPLETED }).to_owned(),
        };
        let id = Some(restart.id());
        rows.push(Row {
            at: restart.at,
            cause: restart.cause,
            method: restart.method,
            undo: restart.undo,
            outcome,
            failure: restart.trouble.map(|it| it.what).filter(|what| !what.is_empty()),
            id,
        });
    }
    rows
}

const COMPLETED: &str = "completed";
const UNKNOWN: &str = "unknown";

fn outcome_so_far(group: &Group, last: &Restart, now: Timestamp) -> String {
    match State::of_last_restart(group, now) {
        State::Current => {
            last.outcome.filter(|_| last.step == Step::Ended).map_or_else(|| COMPLETED.to_owned(), |it| it.to_string())
        }
        State::Failed => progress::failure(group, last).unwrap_or(Outcome::Failed).to_string(),
        state => state.to_string(),
    }
}
