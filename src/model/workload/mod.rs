//! What Kubernetes says about a workload.
//!
//! A [`Kind`] says where an object keeps its pod template and how to read its status. Each object is
//! reduced to a [`Workload`]: its [`WorkloadId`], the [`Usages`] of sources in its template or else the
//! target of its `workloadRef`, and a [`Status`] with the [`Progress`] of its rollout. A [`Pod`] is reduced
//! likewise, with its [`symptom`]s, and so is a [`Revision`].

mod id;
mod images;
pub mod kind;
mod pod;
mod revision;
mod status;
pub mod symptom;
pub mod template;
mod usage;
mod view;

pub use self::{
    id::WorkloadId,
    images::Images,
    kind::{Kind, Role},
    pod::{Owner, Pod, Readiness, ReplicaSets},
    revision::Revision,
    status::{Progress, Spared, Status},
    symptom::{Crashes, Unready},
    usage::{Container, Site, Usage, Usages},
    view::{Template, Workload, Written},
};
