//! What the fuzz targets run. The model is pure, so it is compiled here by itself, with no client and no TLS.

#[path = "../src/model/tests/invariants.rs"]
pub mod invariants;
#[path = "../src/model/mod.rs"]
pub mod model;
