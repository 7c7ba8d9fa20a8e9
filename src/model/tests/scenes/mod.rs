//! Decision tables, each row a short story in a [`super::scene::Scene`]. What only a cluster can show is in `tests/`.

mod automatic_undos;
mod failures;
mod following;
mod fresh_pods;
mod halts;
mod holds;
mod in_place;
mod missed_pins;
mod rejections;
mod reverts;
mod spared_pods;
mod stages;
mod undos;
