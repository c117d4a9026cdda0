//! The `ctxcheck` command.

fn main() -> std::process::ExitCode {
    ctxcheck::cli::main()
}
