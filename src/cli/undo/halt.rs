//! Asking restamp to keep a source's content from a follower.

use serde_json::json;

use super::{followers::Follower, refusal::Refusal};
use crate::{
    cluster::client::{Api, Path},
    model::{annotation::REQUESTED, decide::halt_request},
};

/// Once this has returned, no restart for that content can begin. One may have begun since the look.
pub async fn request(api: &Api, Follower { subject, due, .. }: &Follower<'_>, is_dry_run: bool) -> Result<(), Refusal> {
    if subject.followed.as_ref().is_some_and(|followed| followed.policy.is_flaggers_target) {
        return Err(Refusal::Flagger);
    }
    let (holder, request) = (&subject.group.holder, halt_request(due.iter().copied()));
    if !is_dry_run && holder.marks.requested.as_ref() != Some(&request) {
        let patch = json!({"metadata": {"annotations": {REQUESTED: request}}});
        api.merge(Path::of(holder.id()), &patch).await.map_err(|error| Refusal::of_patch(error, holder.id()))?;
    }
    Ok(())
}
