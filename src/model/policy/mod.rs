//! What owners ask for.
//!
//! An object's annotations, in restamp's, Reloader's or Wave's [`Dialect`], are read into one
//! [`Declared`]. Those of a template's holder and of its referrers, over the [`NamespaceDefaults`]
//! and the cluster's [`Defaults`], make a [`Policy`].
//! That says which sources are [`Followed`], when pods may restart (the [`Gate`] and
//! each [`Window`]), and how (the [`Method`]). It also says which sources are pinned, of those
//! that are [`Pinnable`]. The [`Scope`] says where restamp looks at all.

mod annotated;
mod annotations;
mod choice;
mod declared;
mod dialect;
mod effective;
mod interest;
mod labels;
mod matcher;
mod namespace;
mod native;
mod pattern;
mod pinning;
mod reloader;
mod reloader_keys;
mod scope;
mod staging;
mod trigger;
pub mod value;
mod wave;
mod window;

pub use self::{
    annotated::Annotated,
    annotations::{declared, visibility},
    declared::{Declared, Problem, Setting},
    dialect::{Dialect, WAVE_OPT_IN},
    effective::{Defaults, Occasion, Policy},
    interest::{Followed, Need},
    labels::{LabelSelector, is_label_text},
    namespace::{NamespaceDefaults, freezes},
    pinning::{Pinnable, Unpinned, Why},
    reloader::is_go_true,
    reloader_keys::ReloaderKeys,
    scope::Scope,
    staging::Staging,
    trigger::{Gate, Method, Trigger},
    value::{DuringRollout, OnFailure},
    window::Window,
};
