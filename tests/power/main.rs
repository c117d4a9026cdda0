//! Public bugs, rebuilt small, and what ctxcheck says of each and of its fixed version.
//! `docs/power.md` has the list and the score.

#![cfg(feature = "cli")]

mod chosen;
mod clients;
mod kinds;
mod operations;
mod others;
mod own_threads;
mod parts;
mod scopes;
mod verdict;
