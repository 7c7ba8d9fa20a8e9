//! Which config has a pod read?
//!
//! [`dating`] enters each change in its source's history. [`judge`] sets a pod against that, and nothing else compares
//! a pod's times with a source's. Which pods to replace follows from its [`Judgement`]: the [`Census`] tells whether
//! any needs a restart, and [`strays`] which of them no controller is going to replace.

mod census;
pub mod dating;
mod judge;
pub mod strays;

pub use self::{
    census::Census,
    judge::{
        Judgement, Unknown, follows_every_dated_write, judge, judge_by_last_write, judge_each, judge_missed_pin,
        judge_unpinned, may_have_missed, may_have_read, predates_changes,
    },
};
