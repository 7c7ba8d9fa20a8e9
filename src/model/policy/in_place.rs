//! `in-place`: the sources whose changes replace pods with no new revision.

use super::pattern::Selector;
use crate::model::source::{KeySet, SourceRef};

#[derive(Clone, Debug)]
pub(super) enum InPlace {
    All,
    /// Empty for `false`.
    Listed(Vec<Selector>),
}

impl InPlace {
    /// The record has one digest for all of a source's `followed` keys, so a list must name every one of them.
    pub fn covers(&self, source: &SourceRef, followed: &KeySet) -> bool {
        let Self::Listed(selectors) = self else { return true };
        let matching = selectors.iter().filter(|selector| selector.matches(source));
        matching.fold(followed.clone(), |left, selector| left.without(&selector.keys)) == KeySet::NONE
    }

    pub fn is_on(&self) -> bool {
        !matches!(self, Self::Listed(selectors) if selectors.is_empty())
    }
}
