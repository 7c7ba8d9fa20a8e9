//! Sources: the ConfigMaps, Secrets and SecretProviderClasses that pods read.
//!
//! A [`SourceRef`] names one, and a [`KeySet`] picks some of its keys. A [`Source`] is what is kept of
//! it: a fingerprint for each value. The [`HashingKey`] turns those into a [`SourceDigest`], and a
//! workload's digests into its [`ConfigHash`]. A [`Witness`] serves those who lack the key. [`Pins`] name
//! the snapshots that pods get in place of sources.

mod content;
pub mod csi;
mod digest;
mod keys;
mod pins;
mod reference;
mod witness;

pub use self::{
    content::{Reported, Source, Visibility},
    digest::{Checksum, ConfigHash, HashingKey, SnapshotId, SourceDigest, WebhookToken},
    keys::{KeySet, is_key},
    pins::{Pin, Pins, is_pin_name, is_snapshot_name},
    reference::{SourceKind, SourceRef, is_object_name},
    witness::{Likeness, Witness},
};
