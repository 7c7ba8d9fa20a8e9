//! Warning of an operator that keeps taking the stamp off its template. Only the webhook sees that.

use std::sync::{Arc, Weak};

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::{
    cluster::own::Events,
    model::{
        decide::Resets,
        group::Member,
        report::{Notice, Report},
    },
};

pub(super) struct Fights {
    resets: Mutex<Resets>,
    /// The webhook outlives them, so that a replica which stops need not wait for it to send its last.
    events: Weak<Events>,
}

impl Fights {
    pub fn new(events: &Arc<Events>) -> Self {
        Self { resets: Mutex::default(), events: Arc::downgrade(events) }
    }

    pub fn note_reset(&self, workload: &Arc<Member>) {
        if self.resets.lock().is_a_fight(&workload.workload.uid, Timestamp::now())
            && let Some(events) = self.events.upgrade()
        {
            events.publish(&Report::on_member(workload, Notice::OwnerFights));
        }
    }
}
