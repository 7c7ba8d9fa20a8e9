//! The promises that restamp makes, each against what is most likely to break it.

mod fresh_pods;
mod least_writing;
mod never_in_the_way;
mod no_drift;
mod none_extra;
mod none_missed;
mod states;
mod strays;
mod tenants;
