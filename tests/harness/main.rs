//! The search, the shrinker, and the commands built on them.

mod backends;
mod command;
mod corpus;
mod direct;
mod docs;
mod search;

/// How many seeds each specimen is searched with. `CTXCHECK_SEEDS=100` is the full measurement.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("CTXCHECK_SEEDS").map_or(5, |count| count.parse().unwrap())
}
