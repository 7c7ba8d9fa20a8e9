//! What a crew's owners do, and what has to come of each move before they make the next.
//!
//! A play begins and ends with every pod on good config, but for those of the crew that is parked.

use self::{
    Move::{
        Approve, Break, BreakSecret, Change, ChangeUnproven, DeletePods, Detonate, NewImage, PlantLatent, Revert,
        RolloutRestart, Rotate, RotateUnproven,
    },
    Outcome::{Back, Failed, Out, Tried},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    // Edits to the ConfigMap, one for each `Nature`.
    Change,
    ChangeUnproven,
    PlantLatent,
    Break,
    /// To the last good content.
    Revert,
    /// The pods on latent content begin to crash.
    Detonate,

    // Edits to the Secret.
    Rotate,
    RotateUnproven,
    BreakSecret,

    // These are done to each pinned workload. Any other would read the bad content, as the manual says.
    NewImage,
    RolloutRestart,
    DeletePods,
    Approve,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Every pod runs what the sources hold.
    Out,
    /// Some pod has started on the ConfigMap's content. The next move races whatever restamp does about that.
    Tried,
    /// The pods run the last good config with today's Secret, and each workload says that it is rolled back or halted.
    Back,
    /// The pods crash on what the sources hold, and the workload says so.
    Failed,
}

pub type Play = &'static [(Move, Outcome)];

pub const ROTATE_WHILE_BACK: Play = &[(Break, Back), (Rotate, Back), (Change, Out)];
pub const SECOND_TRY: Play = &[(Break, Back), (RolloutRestart, Back), (NewImage, Back), (Change, Out)];
pub const CRASH_IN_THE_BAKE: Play = &[(PlantLatent, Out), (Detonate, Back), (Revert, Out)];
pub const APPROVE_BAD_CONFIG: Play = &[(Break, Back), (Approve, Failed), (Change, Out)];
pub const BREAK_THE_SECRET: Play = &[(BreakSecret, Failed), (Rotate, Out)];
const BREAK_AFTER_A_ROTATION: Play = &[(RotateUnproven, Out), (Break, Failed), (Change, Out), (Rotate, Out)];
const TWO_CHANGES_GO_BACK: Play = &[(ChangeUnproven, Out), (Break, Back), (DeletePods, Back), (Revert, Out)];
const A_FIX_THAT_FAILS: Play = &[(Break, Back), (Break, Back), (Change, Out)];
const A_QUICK_FIX: Play = &[(Break, Tried), (Change, Out)];
const A_QUICK_REVERT: Play = &[(Break, Tried), (Revert, Out)];

pub const FOR_ONE: &[Play] = &[
    ROTATE_WHILE_BACK,
    SECOND_TRY,
    CRASH_IN_THE_BAKE,
    APPROVE_BAD_CONFIG,
    BREAK_THE_SECRET,
    BREAK_AFTER_A_ROTATION,
    TWO_CHANGES_GO_BACK,
    A_FIX_THAT_FAILS,
    A_QUICK_FIX,
    A_QUICK_REVERT,
];

/// A Secret has no stages, and an approval overrides them.
pub const FOR_MANY: &[Play] = &[
    ROTATE_WHILE_BACK,
    SECOND_TRY,
    CRASH_IN_THE_BAKE,
    TWO_CHANGES_GO_BACK,
    A_FIX_THAT_FAILS,
    A_QUICK_FIX,
    A_QUICK_REVERT,
];

pub const BREAK_FOR_GOOD: Play = &[(Break, Back)];
pub const WHILE_BROKEN: &[Play] = &[&[(DeletePods, Back)], &[(RolloutRestart, Back)], &[(Rotate, Back)]];
