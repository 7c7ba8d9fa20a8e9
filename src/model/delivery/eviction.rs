//! Eviction: the pods go one by one, and their own controller replaces them.
//!
//! The record moves first, and names the pods. Each later step follows from that and from the pods as they are, so
//! any leader can take the next.

use std::fmt;

use jiff::Timestamp;

use crate::model::{
    group::Group,
    record::Eviction,
    text,
    time::is_future,
    workload::{Pod, kind::STATEFUL_SET},
};

#[derive(Debug, PartialEq, Eq)]
pub enum Turn<'a> {
    Evict(&'a Pod),
    Wait(Wait),
    Done,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    /// A replacement would be made from the template as it was.
    Unobserved,
    Unavailable(Vec<String>),
    Missing(i64),
}

pub fn next<'a>(eviction: &Eviction, group: &Group, pods: &'a [Pod], now: Timestamp) -> Turn<'a> {
    if !group.is_observed() {
        return Turn::Wait(Wait::Unobserved);
    }
    let ordinal = |pod: &Pod| pod.ordinal().filter(|_| *group.id().kind == STATEFUL_SET);
    let due = pods.iter().filter(|pod| eviction.includes(pod) && !pod.terminating);
    let first = due.max_by_key(|pod| (!pod.is_ready(), ordinal(pod), &pod.name));
    if let Some(unready) = first.filter(|pod| !pod.is_ready()) {
        return Turn::Evict(unready);
    }

    let min_ready = group.members().map(|member| member.status().min_ready).max().unwrap_or_default();
    let missing = group.count(|status| status.replicas).saturating_sub(pods.len().try_into().unwrap_or(i64::MAX));
    // Once every replacement is there, only those that it has replaced or brought about can keep it from ending.
    let counts = |pod: &&Pod| {
        first.is_some() || missing > 0 || eviction.includes(pod) || !is_future(eviction.since, pod.created)
    };
    let unavailable = pods.iter().filter(counts).filter(|pod| !pod.is_available(min_ready, now));
    let unavailable: Vec<_> = unavailable.map(|pod| pod.name.clone()).collect();
    match first {
        _ if !unavailable.is_empty() => Turn::Wait(Wait::Unavailable(unavailable)),
        _ if missing > 0 => Turn::Wait(Wait::Missing(missing)),
        Some(pod) => Turn::Evict(pod),
        None => Turn::Done,
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unobserved => f.write_str("it waits for the workload's controller to catch up"),
            Self::Unavailable(pods) => write!(f, "it waits for {} to be ready, or to go", text::pods(pods)),
            Self::Missing(pods) => write!(f, "it waits for {pods} more of the pods to be created"),
        }
    }
}
