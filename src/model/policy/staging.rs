//! The cluster's settings for the default stages.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Staging {
    /// How long new pods must stay ready before the next stage opens. Zero turns the default stages off.
    pub pause: SignedDuration,
    /// Whether ConfigMaps with the same name and content in several namespaces share their stages.
    pub copies: bool,
}

impl Default for Staging {
    fn default() -> Self {
        Self { pause: SignedDuration::from_mins(1), copies: true }
    }
}

impl Staging {
    pub fn is_on(self) -> bool {
        !self.pause.is_zero()
    }
}
