//! The fleet's workloads. Those of a crew follow one ConfigMap and one Secret, with a copy in each of their namespaces.

use serde_json::{Value, json};

use super::{
    content::{Content, Contents},
    plays::{self, Play},
};
use crate::{
    harness::{
        kubelet::Started,
        manifest::{Manifest, daemon_set, deployment, rollout, stateful_set},
        text,
    },
    soak::{
        cast::Kind::{self, DaemonSet, Deployment, Rollout, StatefulSet, WorkloadRef},
        has_real_rollouts,
    },
};

/// The copies are written in this order. The first has five followers of a crew that spans all three, so that its change
/// is staged however late the other copies come.
pub const NAMESPACES: [&str; 3] = ["north", "east", "west"];
const NORTH: &str = NAMESPACES[0];
const EAST: &str = NAMESPACES[1];
const WEST: &str = NAMESPACES[2];

#[derive(Debug)]
pub struct Crew {
    /// Also that of its sources.
    pub name: &'static str,
    pub workloads: &'static [Workload],
    /// The short run gets through little more than this.
    pub opening: Play,
    pub repertoire: &'static [Play],
}

#[derive(Debug, PartialEq, Eq)]
pub struct Workload {
    pub namespace: &'static str,
    pub name: &'static str,
    wanted_kind: Kind,
    /// Both of its sources.
    pub is_pinned: bool,
}

const fn pinned(namespace: &'static str, name: &'static str, kind: Kind) -> Workload {
    Workload { namespace, name, wanted_kind: kind, is_pinned: true }
}

const fn solo(workload: &'static [Workload; 1], opening: Play) -> Crew {
    Crew { name: workload[0].name, workloads: workload, opening, repertoire: plays::FOR_ONE }
}

pub static CREWS: [Crew; 6] = [
    // Its config is bad from the overture on, so every fault meets a halt and two rejections.
    Crew {
        name: "parked",
        workloads: &[
            pinned(WEST, "parked-1", Deployment),
            pinned(WEST, "parked-2", Deployment),
            pinned(WEST, "parked-3", Deployment),
            pinned(WEST, "parked-4", StatefulSet),
            pinned(WEST, "parked-5", DaemonSet),
        ],
        opening: plays::BREAK_FOR_GOOD,
        repertoire: plays::WHILE_BROKEN,
    },
    Crew {
        name: "shared",
        workloads: &[
            pinned(NORTH, "shared-1", Deployment),
            pinned(NORTH, "shared-2", StatefulSet),
            pinned(NORTH, "shared-3", Deployment),
            pinned(NORTH, "shared-4", Deployment),
            Workload { is_pinned: false, ..pinned(NORTH, "shared-unpinned", Deployment) },
            pinned(EAST, "shared-5", Deployment),
            pinned(EAST, "shared-6", DaemonSet),
            pinned(WEST, "shared-7", Rollout),
            pinned(WEST, "shared-8", Deployment),
        ],
        opening: plays::ROTATE_WHILE_BACK,
        repertoire: plays::FOR_MANY,
    },
    solo(&[pinned(EAST, "solo-deploy", Deployment)], plays::BREAK_THE_SECRET),
    solo(&[pinned(EAST, "solo-sts", StatefulSet)], plays::CRASH_IN_THE_BAKE),
    solo(&[pinned(EAST, "solo-ds", DaemonSet)], plays::SECOND_TRY),
    solo(&[pinned(EAST, "solo-rollout", Rollout)], plays::APPROVE_BAD_CONFIG),
];

pub static PARKED: &Crew = &CREWS[0];

impl Crew {
    /// Whether a change to its ConfigMap goes out in stages.
    pub fn is_staged(&self) -> bool {
        self.workloads.len() >= 5
    }

    pub fn config_map(&self) -> String {
        format!("configmap/{}", self.name)
    }

    pub fn secret(&self) -> String {
        format!("secret/{}", self.name)
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &'static str> {
        NAMESPACES.into_iter().filter(|namespace| self.workloads.iter().any(|it| it.namespace == *namespace))
    }

    pub fn pinned(&self) -> impl Iterator<Item = &'static Workload> + use<> {
        self.workloads.iter().filter(|workload| workload.is_pinned)
    }

    pub fn read_by(&self, pod: &Started) -> Contents {
        let read = |source: String| Content::parse(&pod.config[&source]["value"]);
        Contents { config: read(self.config_map()), secret: read(self.secret()) }
    }
}

impl Workload {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        CREWS.iter().flat_map(|crew| crew.workloads)
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::all().find(|workload| workload.name == name)
    }

    pub fn of_pod(pod: &Value) -> Option<&'static Self> {
        Self::named(text(&pod["metadata"]["labels"]["app"]))
    }

    pub fn crew(&self) -> &'static Crew {
        CREWS.iter().find(|crew| crew.workloads.contains(self)).unwrap()
    }

    /// The stand-in for Argo Rollouts counts no ready pods outside a canary, so restamp could not judge its Rollouts.
    pub fn kind(&self) -> Kind {
        if self.wanted_kind == Rollout && !has_real_rollouts() { Deployment } else { self.wanted_kind }
    }

    /// As `kind/name`.
    pub fn id(&self) -> String {
        format!("{:?}/{}", self.kind(), self.name).to_lowercase()
    }

    pub fn manifest(&self) -> Manifest {
        let crew = self.crew();
        let replicas = if crew.is_staged() { 1 } else { 2 };
        let bare = match self.kind() {
            Deployment => deployment(self.name).replicas(replicas),
            StatefulSet => stateful_set(self.name).replicas(replicas),
            DaemonSet => daemon_set(self.name),
            Rollout | WorkloadRef => rollout(self.name).replicas(replicas),
        };
        let sources = [crew.config_map(), crew.secret()];
        let manifest = (sources.iter().fold(bare, |manifest, source| manifest.reads(source)).auto())
            .merged(&json!({"metadata": {"labels": {"crew": crew.name}}, "spec": {"revisionHistoryLimit": 2}}));
        if self.is_pinned { manifest.set("pin", &sources.join(",")) } else { manifest }
    }
}
