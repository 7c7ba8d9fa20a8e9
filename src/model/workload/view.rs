//! The reduced view of a workload: the little that restamp keeps of the object.

use jiff::Timestamp;
use serde_json::Value;

use super::{
    id::WorkloadId,
    images::Images,
    kind::{self, Kind, ROLLOUT, TARGETS},
    status::Status,
    template,
    usage::Usages,
};
use crate::model::{
    annotation::{MANAGER, PENDING, PINS, RECORD, TERRAFORM},
    json::Lenient,
    source::is_object_name,
    text::quote,
};

/// Where a workload's pod template is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Template {
    Inline(Usages),
    /// A Rollout's `workloadRef`.
    Target(WorkloadId),
    /// There is none that restamp could stamp, for this reason.
    Unusable(String),
}

/// What owns a workload, and writes its template.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Controller {
    /// The workload is a `-primary`: a copy of another, annotations included, which is made anew after each canary.
    Flagger,
    Operator,
}

impl Controller {
    fn of(owner: &Value) -> Self {
        let group = kind::group_of(owner.text("apiVersion").unwrap_or_default());
        if (group, owner.text("kind")) == ("flagger.app", Some("Canary")) { Self::Flagger } else { Self::Operator }
    }
}

/// Tells one pod template from another, stamp included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TemplateId(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    /// To another object, of which this one is a copy or a restored backup.
    Elsewhere,
    /// By the API server's clock, at the latest.
    At(Timestamp),
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub id: WorkloadId,
    pub uid: String,
    pub generation: i64,
    /// The resource version.
    pub version: u64,
    pub created: Timestamp,
    pub deleting: bool,
    pub controller: Option<Controller>,
    pub template: Template,
    pub template_id: TemplateId,
    pub images: Images,
    /// Those that the API server has. They are others only while the webhook reviews a release.
    pub stored_images: Images,
    pub status: Status,
    /// When `pending` was written, if it is there and the API server has noted that.
    pub pending_written: Option<Written>,
    /// Somebody else has written the record, as an undo of a Deployment does, and restamp has not since.
    pub has_foreign_record: bool,
    /// When somebody else last wrote the pins, as any undo does.
    pub pins_written: Option<Timestamp>,
}

impl Workload {
    /// `None` for a ReplicaSet or a Job that a controller owns. It carries copies of its owner's
    /// annotations, and is never restamp's to touch.
    pub fn of(kind: &'static Kind, namespace: &str, object: &Value) -> Option<Self> {
        if !kind.rolls() && object.has_controller() {
            return None;
        }
        let id = WorkloadId::new(kind, namespace, object.text("metadata.name").unwrap_or_default());
        let images = Images::of(object.at(kind.template));
        let pins: Vec<_> = kind.template.split('.').chain(["metadata", "annotations", PINS]).collect();
        Some(Self {
            uid: object.text("metadata.uid").unwrap_or_default().to_owned(),
            generation: object.number("metadata.generation").unwrap_or_default(),
            version: object.version(),
            created: object.created().unwrap_or_default(),
            deleting: object.text("metadata.deletionTimestamp").is_some(),
            controller: object.controller().map(Controller::of),
            template: Template::of(&id, object),
            template_id: TemplateId(template::hash(kind, object)),
            images,
            stored_images: images,
            status: (kind.status)(object),
            pending_written: object.annotation(PENDING).and_then(|_| pending_written(object)),
            has_foreign_record: written_by_others(object, &["metadata", "annotations", RECORD]).is_some(),
            pins_written: written_by_others(object, &pins),
            id,
        })
    }

    /// False while the webhook reviews its creation.
    pub fn is_stored(&self) -> bool {
        !self.uid.is_empty()
    }

    pub fn is_flaggers_primary(&self) -> bool {
        self.controller == Some(Controller::Flagger)
    }

    pub fn target(&self) -> Option<&WorkloadId> {
        match &self.template {
            Template::Target(target) => Some(target),
            _ => None,
        }
    }

    pub fn usages(&self) -> Option<&Usages> {
        match &self.template {
            Template::Inline(usages) => Some(usages),
            _ => None,
        }
    }
}

fn written_by_others(object: &Value, field: &[&str]) -> Option<Timestamp> {
    // Terraform sends back what it has read.
    let others = object.managers(field).filter(|entry| !matches!(entry.text("manager"), Some(MANAGER | TERRAFORM)));
    others.filter_map(|entry| entry.time("time")).max()
}

fn pending_written(object: &Value) -> Option<Written> {
    let entry = object.managers(&["metadata", "annotations", PENDING]).max_by_key(|entry| entry.time("time"))?;
    let (time, created) = (entry.time("time")?, object.created()?);
    // restamp itself may hold a workload within the second of its creation.
    let came_with_it = time < created || (time == created && entry.text("manager") != Some(MANAGER));
    Some(if came_with_it { Written::Elsewhere } else { Written::At(time) })
}

impl Template {
    fn of(id: &WorkloadId, object: &Value) -> Self {
        let reference = object.at("spec.workloadRef");
        let template = object.at(id.kind.template);
        if *id.kind == ROLLOUT && reference.is_object() {
            Self::referred_to(id, reference)
        } else if template.at("spec").is_object() {
            let usages = Usages::of(template);
            Self::Inline(if id.kind.is_batch() { usages.for_batch() } else { usages })
        } else {
            Self::Unusable("it has no pod template".to_owned())
        }
    }

    fn referred_to(rollout: &WorkloadId, reference: &Value) -> Self {
        let [api_version, kind, name] = ["apiVersion", "kind", "name"].map(|f| reference.text(f).unwrap_or_default());
        match Kind::find(&TARGETS, kind::group_of(api_version), kind) {
            Some(kind) if is_object_name(name) => Self::Target(rollout.sibling(kind, name)),
            Some(_) => Self::Unusable(format!("the name {} in its workloadRef is not valid", quote(name))),
            None => Self::Unusable(format!(
                "its workloadRef names {}; use an apps/v1 Deployment or ReplicaSet, or a v1 PodTemplate",
                quote(format!("{api_version} {kind}").trim())
            )),
        }
    }
}
