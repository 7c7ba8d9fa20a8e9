//! The notes that go out as one message, and the words for them.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{
    note::Note,
    size::{clip, width},
};
use crate::model::workload::WorkloadId;

/// With these cut short, any one note fits in any chat's message.
const LONGEST_MESSAGE: usize = 8000;
pub const LONGEST_PREFIX: usize = 500;
/// A line's own words, and what Teams wraps it in.
const LINE: usize = 96;
/// The prefix, a source and a count.
const HEADING: usize = LONGEST_PREFIX + 300 + LINE;

/// Notes that take no more are not refused for their size.
const SMALLEST: usize = 500;

/// How much goes into one message.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The room for all its notes. The first goes in regardless.
    notes: usize,
    /// The room for one note's own message, which is cut short to fit.
    text: usize,
}

impl Limits {
    pub const ONE_WHOLE_NOTE: Self = Self { notes: 0, text: usize::MAX };

    pub const fn of_digest(bytes: usize) -> Self {
        Self { notes: bytes - HEADING, text: LONGEST_MESSAGE }
    }

    /// Whether notes can share a message.
    pub fn gathers(self) -> bool {
        self.notes > 0
    }
}

pub struct Digest {
    first: Arc<Note>,
    limits: Limits,
    /// The room that its notes take.
    taken: usize,
    /// Each has notes that say the same of different workloads.
    paragraphs: Vec<Vec<Arc<Note>>>,
    /// What that is, for each paragraph, with its reason.
    gists: Vec<(&'static str, String)>,
    /// The last paragraph that names each workload. Its next note goes below that, to keep its story in order.
    last_named: HashMap<WorkloadId, usize>,
}

impl Digest {
    pub fn new(first: &Arc<Note>, limits: Limits) -> Self {
        Self {
            first: first.clone(),
            limits,
            taken: cost(first, &[], limits),
            paragraphs: vec![vec![first.clone()]],
            gists: vec![(first.reason, first.gist())],
            last_named: [(first.about.clone(), 0)].into(),
        }
    }

    /// False if there is no room for it.
    pub fn add(&mut self, note: &Arc<Note>) -> bool {
        let earliest = self.last_named.get(&note.about).map_or(0, |index| index + 1);
        let said = (note.reason, note.gist());
        let mut candidates = self.paragraphs.iter().zip(&self.gists).enumerate().skip(earliest);
        let found = candidates.find(|(_, (_, gist))| **gist == said);
        let (index, paragraph) = found.map_or((self.paragraphs.len(), &[][..]), |(index, (found, _))| (index, found));
        let taken = self.taken + cost(note, paragraph, self.limits);
        if taken > self.limits.notes {
            return false;
        }
        self.taken = taken;
        self.last_named.insert(note.about.clone(), index);
        if let Some(paragraph) = self.paragraphs.get_mut(index) {
            paragraph.push(note.clone());
        } else {
            self.paragraphs.push(vec![note.clone()]);
            self.gists.push(said);
        }
        true
    }

    /// Limits that make a message half as large: by fewer notes, or else by less of the only one. `None` if it is
    /// small already.
    pub fn halved(&self) -> Option<Limits> {
        let half = |size: usize| (size > SMALLEST).then_some(size / 2);
        Some(if self.notes().count() > 1 {
            Limits { notes: half(self.taken)?, ..self.limits }
        } else {
            Limits { text: half(width(&self.first().1))?, ..self.limits }
        })
    }

    /// With as much of its message as fits.
    pub fn first(&self) -> (&Note, Cow<'_, str>) {
        (&self.first, message(&self.first, self.limits))
    }

    /// Those about one workload are in the order in which they came.
    pub fn notes(&self) -> impl DoubleEndedIterator<Item = &Arc<Note>> {
        self.paragraphs.iter().flatten()
    }

    pub fn workloads(&self) -> impl ExactSizeIterator<Item = &WorkloadId> {
        self.last_named.keys()
    }

    /// The text. Its first line can stand for the whole, and is all there is for a lone note.
    pub fn lines(&self, prefix: &str) -> Vec<String> {
        let mut lines: Vec<_> = self.paragraphs.iter().flat_map(|notes| paragraph(notes, self.limits)).collect();
        match lines.as_mut_slice() {
            [lone] => lone.insert_str(0, prefix),
            _ => lines.insert(0, format!("{prefix}{}", self.heading())),
        }
        lines
    }

    fn heading(&self) -> String {
        let count = self.workloads().len();
        let workloads = format!("{count} {}", if count == 1 { "workload" } else { "workloads" });
        match &self.first.source {
            Some(source) if self.notes().all(|note| note.source == self.first.source) => {
                format!("{source}: {workloads}")
            }
            _ => workloads,
        }
    }
}

fn message(note: &Note, limits: Limits) -> Cow<'_, str> {
    clip(&note.message, limits.text)
}

fn paragraph(notes: &[Arc<Note>], limits: Limits) -> Vec<String> {
    match notes {
        [] => Vec::new(),
        [only] => vec![only.line(&message(only, limits))],
        [first, ..] => {
            let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
            for Note { about, .. } in notes.iter().map(Arc::as_ref) {
                by_namespace.entry(&about.namespace).or_default().push(about.to_string());
            }
            let list = by_namespace.into_iter().map(|(namespace, mut names)| {
                names.sort();
                format!("{} in {namespace}", names.join(", "))
            });
            let said = format!("{} ({}): {}", first.reason, notes.len(), clip(&first.gist(), limits.text));
            vec![said, list.collect::<Vec<_>>().join("; ")]
        }
    }
}

/// The most that `note` adds to the message by joining `paragraph`.
fn cost(note: &Note, paragraph: &[Arc<Note>], limits: Limits) -> usize {
    let namespace = &note.about.namespace;
    let is_named = paragraph.iter().any(|other| other.about.namespace == *namespace);
    let place = if is_named { 0 } else { " in ".len() + width(namespace) };
    let line = match paragraph {
        [] => LINE + note.reason.len() + width(&message(note, limits)),
        [_] => LINE,
        _ => 0,
    };
    line + width(&note.about.to_string()) + ", ".len() + place
}
