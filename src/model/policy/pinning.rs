//! What an install can pin, and why a source that `pin` asks for may go without.

use std::fmt;

use crate::model::{
    annotation::{IGNORE, PIN, PINNED, PINS},
    source::{SourceKind, SourceRef},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pinnable {
    Known {
        config_maps: bool,
        secrets: bool,
    },
    /// The command line cannot see restamp's flags. It takes pins as it finds them, and expects no others.
    #[default]
    Unknown,
}

impl Pinnable {
    pub const NOTHING: Self = Self::Known { config_maps: false, secrets: false };

    pub fn includes(self, kind: SourceKind) -> bool {
        match (kind, self) {
            (SourceKind::ProviderClass, _) => false,
            (_, Self::Unknown) => true,
            (SourceKind::ConfigMap, Self::Known { config_maps, .. }) => config_maps,
            (SourceKind::Secret, Self::Known { secrets, .. }) => secrets,
        }
    }
}

/// A source that `pin` asks for, and that pods will read as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unpinned {
    pub source: SourceRef,
    pub why: Why,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Why {
    Off,
    SecretsAreOff,
    NotConsumed,
    Ignored,
    /// Kubernetes or a driver keeps it up to date.
    Managed,
    FlaggersTarget,
    SnapshotIsGone,
    PinWasDropped,
    /// Its snapshot cannot be created, or no pod would be pointed at that.
    Refused(String),
}

impl fmt::Display for Unpinned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is not pinned: ", self.source)?;
        match &self.why {
            Why::Off => write!(f, "restamp runs with --pin=false or with no webhook; change that, or remove {PIN}"),
            Why::SecretsAreOff => {
                write!(f, "restamp runs without --pin-secrets; turn that on, or take it out of {PIN}")
            }
            Why::NotConsumed => write!(f, "no variable or volume reads it; take it out of {PIN}"),
            Why::Ignored => {
                write!(f, "it or one of its keys is ignored, so a snapshot of it would never be updated; see {IGNORE}")
            }
            Why::Managed => write!(
                f,
                "Kubernetes or a driver keeps it up to date, so an old copy would stop working; take it out of {PIN}"
            ),
            Why::FlaggersTarget => {
                write!(f, "Flagger's canary has to read what Flagger will promote; set {PIN} to false")
            }
            Why::SnapshotIsGone => f.write_str("its snapshot is gone; the next change or release pins it again"),
            Why::PinWasDropped => write!(
                f,
                "something took {PINS} or {PINNED} off the template; the next change or release pins it again"
            ),
            Why::Refused(why) => f.write_str(why),
        }
    }
}
