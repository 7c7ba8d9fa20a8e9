//! The names under `restamp.dev/`.

pub const PREFIX: &str = "restamp.dev/";

pub const AUTO: &str = "restamp.dev/auto";
pub const ENABLED: &str = "restamp.dev/enabled";
pub const SOURCES: &str = "restamp.dev/sources";
pub const IGNORE: &str = "restamp.dev/ignore";
pub const TRIGGER: &str = "restamp.dev/trigger";
pub const IN_PLACE: &str = "restamp.dev/in-place";
pub const PIN: &str = "restamp.dev/pin";
pub const SETTLE: &str = "restamp.dev/settle";
pub const BAKE: &str = "restamp.dev/bake";
pub const ON_FAILURE: &str = "restamp.dev/on-failure";
pub const STAGE: &str = "restamp.dev/stage";

pub const STAMP: &str = "restamp.dev/config-hash";
/// Beside the stamp: the snapshot that pods get in place of each pinned source.
pub const PINS: &str = "restamp.dev/pins";
/// A label on a template that has pins, and so on its revisions and pods.
pub const PINNED: &str = "restamp.dev/pinned";
pub const RECORD: &str = "restamp.dev/applied";
/// The trigger field: a new value from restamp asks the webhook to stamp.
pub const REQUESTED: &str = "restamp.dev/requested";
pub const PENDING: &str = "restamp.dev/pending";
pub const WORKLOAD_REF: &str = "restamp.dev/workload-ref";
pub const ROLLOUTS: &str = "restamp.dev/rollouts";
pub const REPLACING: &str = "restamp.dev/replacing";
/// A label on a workload whose restart is held, is under way or has failed.
pub const STATE: &str = "restamp.dev/state";

pub const MIN_INTERVAL: &str = "restamp.dev/min-interval";
pub const WINDOW: &str = "restamp.dev/window";
pub const DURING_ROLLOUT: &str = "restamp.dev/during-rollout";
pub const APPROVED: &str = "restamp.dev/approved";
pub const RERUN: &str = "restamp.dev/rerun";
pub const FREEZE: &str = "restamp.dev/freeze";
/// On a Namespace: which of the install's destinations get its notifications.
pub const NOTIFY: &str = "restamp.dev/notify";

/// On a Job that restamp started: what it is a rerun of.
pub const RERUN_OF: &str = "restamp.dev/rerun-of";

/// The label that makes a ConfigMap or a Secret a snapshot.
pub const SNAPSHOT: &str = "restamp.dev/snapshot";
/// On a snapshot, for people: what it is a copy of.
pub const SNAPSHOT_OF: &str = "restamp.dev/snapshot-of";
/// On a snapshot that has taken the place of another object under its name: when that was created.
pub const REPLACES_FORGERY: &str = "restamp.dev/replaces-forgery";

/// What owners set on a workload.
pub const SETTINGS: [&str; 16] = [
    AUTO,
    ENABLED,
    SOURCES,
    IGNORE,
    TRIGGER,
    IN_PLACE,
    PIN,
    SETTLE,
    MIN_INTERVAL,
    WINDOW,
    DURING_ROLLOUT,
    BAKE,
    ON_FAILURE,
    STAGE,
    APPROVED,
    RERUN,
];

/// The annotations that restamp writes.
pub const MARKS: [&str; 8] = [STAMP, PINS, RECORD, REQUESTED, PENDING, WORKLOAD_REF, ROLLOUTS, REPLACING];

/// The field manager of every write that `restamp run` makes.
pub const MANAGER: &str = "restamp";
/// That of the other commands.
pub const CLI_MANAGER: &str = "restamp-cli";
/// That of Terraform's and OpenTofu's `kubernetes_manifest`.
pub const TERRAFORM: &str = "Terraform";
