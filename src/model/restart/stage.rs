//! A workload's place in the order in which a shared change goes out.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// One of the three that restamp chooses for a ConfigMap with many followers, counted from 1.
    Default(u8),
    /// The value of the workload's `stage`.
    Declared(i32),
}

impl Stage {
    pub const LAST_DEFAULT: Self = Self::Default(3);
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default(number) => write!(f, "stage {number} of 3"),
            Self::Declared(number) => write!(f, "stage {number}"),
        }
    }
}
