//! The one table of `restamp history`: a line for each retained revision, and for each restart that has none.

use jiff::{SignedDuration, Timestamp};

use super::{restarts::Row, retained::Retained};
use crate::{
    cli::output,
    model::{
        policy::Method,
        source::SourceRef,
        text::{self, list},
        time::is_within,
    },
};

const HEADER: [&str; 7] = ["REVISION", "TIME", "AGE", "IMAGES", "CHANGE", "METHOD", "OUTCOME"];
/// A revision that is made this soon after a rollout began is that rollout's.
const SOON: SignedDuration = SignedDuration::from_secs(3);
const NONE: &str = "-";

struct Line<'a> {
    revision: Option<&'a Retained>,
    restart: Option<&'a Row>,
}

/// Both are oldest first.
pub fn render(restarts: &[Row], revisions: &[Retained]) -> Vec<String> {
    let mut others: Vec<_> = restarts.iter().collect();
    let mut lines: Vec<_> =
        revisions.iter().map(|it| Line { revision: Some(it), restart: take(&mut others, it) }).collect();
    // A revision that an undo or a revert has brought back does not say so itself.
    if let Some(newest) = lines.last_mut()
        && let Some(latest) = others.pop_if(|it| it.method == Some(Method::Rollout) && it.at >= newest.time())
    {
        others.extend(newest.restart.replace(latest));
    }
    lines.extend(others.into_iter().map(|restart| Line { revision: None, restart: Some(restart) }));
    lines.sort_by_key(|line| (line.time(), line.revision.map(|revision| revision.revision)));

    let next = lines.iter().skip(1).map(Some).chain([None]);
    let cells = lines.iter().zip(next).map(|(line, next)| line.cells(next, revisions.last()));
    output::table(&std::iter::once(HEADER.map(str::to_owned).into()).chain(cells).collect::<Vec<_>>())
}

/// The restart that made `revision`. A later release carries the same one in its record, and finds it taken.
fn take<'a>(restarts: &mut Vec<&'a Row>, revision: &Retained) -> Option<&'a Row> {
    let made_it = |row: &&Row| match row.id {
        Some(id) => row.method == Some(Method::Rollout) && revision.restart == Some(id),
        None => row.at <= revision.created && is_within(row.at, SOON, revision.created),
    };
    restarts.iter().position(made_it).map(|index| restarts.remove(index))
}

impl Line<'_> {
    fn time(&self) -> Timestamp {
        self.restart.map(|it| it.at).max(self.revision.map(|it| it.created)).unwrap_or_default()
    }

    fn cells(&self, next: Option<&Self>, newest: Option<&Retained>) -> Vec<String> {
        let number = |it: &Retained| format!("{}{}", it.revision, if it.last_good { " (last good)" } else { "" });
        let method = self.restart.map_or_else(|| "release".to_owned(), Row::method_in_words);
        let is_newest = self.revision.map(|it| it.revision) == newest.map(|it| it.revision);
        let outcome = self.restart.map_or(if is_newest { "latest" } else { "replaced" }, |row| &row.outcome);
        let was_undone = next.and_then(|next| next.restart).is_some_and(|row| row.undo);
        vec![
            self.revision.map_or_else(|| NONE.to_owned(), number),
            self.time().to_string(),
            output::relative(self.time()),
            self.revision.map_or_else(|| NONE.to_owned(), |it| list(&it.images)),
            self.change(),
            method,
            format!("{outcome}{}", if was_undone { ", then undone" } else { "" }),
        ]
    }

    fn change(&self) -> String {
        let changed = self.revision.into_iter().flat_map(|it| &it.changed).filter(|(_, keys)| !keys.is_empty());
        let mut parts: Vec<_> =
            changed.clone().map(|(source, keys)| format!("{source} ({})", text::keys(keys))).collect();
        let is_unnamed = |source: &&SourceRef| changed.clone().all(|(named, _)| named != *source);
        parts.extend(self.restart.into_iter().flat_map(|row| &row.cause).filter(is_unnamed).map(ToString::to_string));
        let gone = self.revision.into_iter().flat_map(|it| &it.gone);
        parts.extend(gone.map(|source| format!("snapshot of {source} (gone)")));
        match self.restart {
            _ if !parts.is_empty() => list(parts),
            Some(_) => "<unknown>".to_owned(),
            None => NONE.to_owned(),
        }
    }
}
