//! Which images a pod template runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{json::Lenient, source::Checksum};

/// Tells one set of images from another. Records store it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Images(u32);

impl Images {
    pub fn of(template: &Value) -> Self {
        Self(Checksum::of(&Self::by_container(template).into_values().collect::<Vec<_>>().join(" ")).short())
    }

    pub fn by_container(template: &Value) -> BTreeMap<&str, &str> {
        let containers = template.items("spec.containers").iter().chain(template.items("spec.initContainers"));
        containers.map(|it| (it.text("name").unwrap_or_default(), it.text("image").unwrap_or_default())).collect()
    }
}
