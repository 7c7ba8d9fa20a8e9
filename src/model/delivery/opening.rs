//! How a restart that takes several writes begins, or is taken up again.

use std::sync::Arc;

use super::effect::Effect;
use crate::model::{
    group::{Group, Member},
    record::{Marks, Receipt},
    source::ConfigHash,
};

#[derive(Debug)]
pub struct Opening {
    pub receipt: Receipt,
    /// Whether an earlier visit has written the receipt.
    pub is_resumed: bool,
    /// The write that comes before the method's own, if any.
    pub(super) effect: Option<Effect>,
    /// The holder after that write.
    pub(super) holder: Arc<Member>,
}

impl Opening {
    pub fn of(group: &Group, hash: ConfigHash) -> Self {
        let holder = &group.holder;
        let mut receipts = group.members().filter_map(|member| Receipt::on(&member.marks, &holder.marks));
        if let Some(receipt) = receipts.find(|receipt| receipt.hash == hash) {
            return Self { receipt, is_resumed: true, effect: None, holder: holder.clone() };
        }
        // A hold leaves the record first. One change then always has the same receipt, and so the same
        // Job, and a replica of the first release recognises that receipt too.
        let marks = Marks { record: holder.marks.record_without_hold(), ..holder.marks.clone() };
        let (receipt, effect) = (Receipt::new(&marks, hash), Effect::mark(holder, marks.clone()));
        Self { receipt, is_resumed: false, effect, holder: holder.with_marks(marks).into() }
    }
}
