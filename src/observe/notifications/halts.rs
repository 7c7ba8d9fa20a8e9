//! A halt comes up for each workload that it holds, and a destination hears of it once.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::model::{report::Notice, source::SourceDigest};

/// The same content is news again once it has not come up for this long.
const QUIET: Duration = Duration::from_mins(1);
/// Any further halt is told for each of its workloads.
const MAX_HALTS: usize = 4096;

#[derive(Default)]
pub struct Halts(HashMap<(Arc<str>, SourceDigest), Instant>);

impl Halts {
    pub fn is_news(&mut self, destination: &Arc<str>, notice: &Notice, now: Instant) -> bool {
        let Notice::Halted { content, .. } = notice else { return true };
        let (halt, is_recent) = ((destination.clone(), *content), |at: &Instant| now < *at + QUIET);
        let is_news = !self.0.get(&halt).is_some_and(is_recent);
        if is_news {
            self.0.retain(|_, at| is_recent(at));
        }
        if !is_news || self.0.len() < MAX_HALTS {
            self.0.insert(halt, now);
        }
        is_news
    }
}
