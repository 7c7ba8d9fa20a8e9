//! Asking restamp to keep a source's content from a follower.

use std::collections::BTreeMap;

use serde_json::json;

use super::{followers::Follower, refusal::Refusal};
use crate::{
    cluster::client::{Api, Path},
    model::{
        annotation::REQUESTED,
        decide::{halt_request, requested_halts},
    },
};

/// Once this has returned, no restart for that content can begin. One may have begun since the look.
pub async fn request(api: &Api, Follower { subject, due, .. }: &Follower<'_>, is_dry_run: bool) -> Result<(), Refusal> {
    if subject.followed.as_ref().is_some_and(|followed| followed.policy.is_flaggers_target) {
        return Err(Refusal::Flagger);
    }
    let holder = &subject.group.holder;
    // restamp may have yet to store an earlier halt of another source.
    let mut halts: BTreeMap<_, _> = requested_halts(&holder.marks).collect();
    halts.extend(due.iter().map(|&(source, version)| (source.clone(), version)));
    let request = halt_request(halts.iter().map(|(source, version)| (source, *version)));
    if !is_dry_run && holder.marks.requested.as_ref() != Some(&request) {
        let patch = json!({"metadata": {"annotations": {REQUESTED: request}}});
        api.merge(Path::of(holder.id()), &patch).await.map_err(|error| Refusal::of_patch(error, holder.id()))?;
    }
    Ok(())
}
