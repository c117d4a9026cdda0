//! The race checker and the ledger: against an oracle, against a GPU, and through `ctxcheck run`.

#![cfg(feature = "cli")]

mod generate;
mod hardware;
mod lifetimes;
mod on_model;
mod oracle;
mod program;
mod rules;
mod run;
mod with_cudarc;
