//! The part of the harness that needs no cluster. The model's scenes use it too.

pub mod config;
pub mod manifest;

use serde_json::Value;

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
