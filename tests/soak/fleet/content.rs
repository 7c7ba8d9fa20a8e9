//! The values of the fleet's sources. Each says what it does to a pod, so no check has to ask anybody.

use std::fmt;

use crate::harness::kubelet::CRASHING;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Nature {
    /// Pods run on it, and it passes its bake before anything bad follows.
    Good,
    /// Pods run on it, and it is still baking when the next change comes.
    Unproven,
    /// Pods run on it until the soak makes them crash.
    Latent,
    /// Pods get ready on it, and crash a second later.
    Crashing,
}

impl Nature {
    const ALL: [Self; 4] = [Self::Good, Self::Unproven, Self::Latent, Self::Crashing];

    pub fn is_bad(self) -> bool {
        matches!(self, Self::Latent | Self::Crashing)
    }

    fn word(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Unproven => "unproven",
            Self::Latent => "latent",
            Self::Crashing => CRASHING,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Content {
    pub nature: Nature,
    /// A later edit has a higher one. Only a revert uses one twice.
    pub number: usize,
}

impl Content {
    pub const FIRST: Self = Self { nature: Nature::Good, number: 0 };

    pub fn parse(value: &str) -> Self {
        let (word, number) = value.split_once('@').unwrap();
        let nature = Nature::ALL.into_iter().find(|nature| nature.word() == word).unwrap();
        Self { nature, number: number.parse().unwrap() }
    }
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.nature.word(), self.number)
    }
}

impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What a crew's two sources hold, a template pins, or a pod has read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contents {
    pub config: Content,
    pub secret: Content,
}

impl Contents {
    pub const FIRST: Self = Self { config: Content::FIRST, secret: Content::FIRST };
}
