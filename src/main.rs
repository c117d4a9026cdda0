//! The `ctxcheck` command.

fn main() {}
