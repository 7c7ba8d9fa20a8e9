//! The model's tests. A [`world::World`] plays the API server, with the real admission in front of it,
//! and [`driver`] runs the real visit against it. [`pods`] and [`owner`] play the controllers that replace pods.
//! A [`scene::Scene`] puts them together, for the decision tables in [`scenes`]. A [`shared_source`] has many
//! of those under one leader.

mod bad_config;
mod cap;
mod collection;
mod driver;
mod fleet;
mod freshness;
pub mod fuzz;
mod golden;
mod invariants;
mod migration;
#[path = "../../../tests/harness/objects/mod.rs"]
#[expect(dead_code, reason = "the cluster tests use the rest")]
mod objects;
mod owner;
mod pins;
mod pods;
mod policy;
mod properties;
mod rejected;
mod reuse;
mod scene;
mod scenes;
mod shared_source;
mod stages;
mod time;
mod truth;
mod usage;
mod visits;
pub mod world;

use proptest::test_runner::{Config, RngSeed};

/// Seeded, so that a failure repeats. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` search further.
pub fn seeded(cases: u32) -> Config {
    let given = Config::default();
    Config {
        cases: if std::env::var_os("PROPTEST_CASES").is_some() { given.cases } else { cases },
        rng_seed: if given.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { given.rng_seed },
        failure_persistence: None,
        ..given
    }
}
