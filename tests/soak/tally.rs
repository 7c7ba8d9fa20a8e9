//! What has really happened, so that no run passes for want of something to check.

use std::{cell::RefCell, collections::BTreeMap, fmt};

use super::excuse::Excuse;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Heading {
    Operations,
    /// Those of the fleet, by crew and by the outcome that was to follow.
    Moves,
    /// Those of the drill, by how far the restart had got.
    Reverts,
    Faults,
    /// What restamp has done, by workload.
    Restarts,
    Checks,
    /// What `restamp status` has said whenever everything had come to rest.
    States,
    /// Each time that a check has let something pass.
    Excuses,
}

#[derive(Default)]
pub struct Tally(RefCell<BTreeMap<Heading, BTreeMap<String, usize>>>);

impl Tally {
    pub fn count(&self, heading: Heading, what: impl fmt::Debug) {
        *self.0.borrow_mut().entry(heading).or_default().entry(label(what)).or_default() += 1;
    }

    pub fn excuse(&self, excuse: Excuse) {
        self.count(Heading::Excuses, excuse);
    }

    #[track_caller]
    pub fn assert_each(&self, heading: Heading, expected: impl IntoIterator<Item = impl fmt::Debug>, least: usize) {
        let counts = self.0.borrow().get(&heading).cloned().unwrap_or_default();
        let is_rare = |what: &String| counts.get(what).is_none_or(|count| *count < least);
        let rare: Vec<_> = expected.into_iter().map(label).filter(is_rare).collect();
        assert!(rare.is_empty(), "{heading:?} that came up fewer than {least} times: {rare:?}");
    }
}

fn label(what: impl fmt::Debug) -> String {
    format!("{what:?}").replace('"', "")
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.borrow().iter().try_for_each(|(heading, counts)| {
            let each: Vec<_> = counts.iter().map(|(what, count)| format!("{what} {count}")).collect();
            write!(f, "\n  {heading:?} {}: {}", counts.values().sum::<usize>(), each.join(", "))
        })
    }
}
