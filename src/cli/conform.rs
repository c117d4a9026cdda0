//! `ctxcheck conform`.

use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use indicatif::ProgressBar;

use super::CommandError;
use super::output::Output;
use crate::conform::{self, Api, Conform, RecordOptions};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// How many programs to generate
    #[arg(
        long,
        value_name = "N",
        default_value_t = 4000,
        conflicts_with = "against"
    )]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=100_000))]
    cases: u64,
    /// Which programs to generate [default: a fresh seed, named in the report]
    #[arg(long, value_name = "S", conflicts_with = "against")]
    seed: Option<u64>,
    /// Whose calls to generate [default: both in turn, or the driver's if there is no libcudart]
    #[arg(long, value_name = "API", conflicts_with = "against")]
    api: Option<Api>,
    /// The real runtime [default: libcudart.so.13 or .12, wherever the loader finds it]
    #[arg(long, value_name = "FILE", conflicts_with = "against")]
    cudart: Option<PathBuf>,
    /// Start no program on the GPU after this long, and shrink no difference
    #[arg(long, value_name = "N", conflicts_with = "against")]
    seconds: Option<u32>,
    /// Save the GPU's answers, compressed if the name ends in .gz
    #[arg(long, value_name = "FILE", conflicts_with = "against")]
    record: Option<PathBuf>,
    /// Compare with saved answers, which needs no GPU
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    /// Keep only enough programs to show each status of each call 20 times, and save those here
    #[arg(long, value_name = "FILE", requires = "against")]
    thin: Option<PathBuf>,
    /// How many programs run at once
    #[arg(long, value_name = "N", default_value = "4")]
    jobs: NonZero<u8>,
    #[command(flatten)]
    output: Output,
    #[arg(long, hide = true)]
    worker: bool,
}

pub(super) fn execute(arguments: &Arguments) -> Result<ExitCode, CommandError> {
    if arguments.worker {
        conform::serve(arguments.cudart.as_deref());
        return Ok(ExitCode::SUCCESS);
    }
    let bar = ProgressBar::new(0);
    let progress = |runs| {
        bar.set_length(runs);
        bar.inc(1);
    };
    let conform = Conform {
        executable: std::env::current_exe()?,
        jobs: arguments.jobs.get().into(),
        progress: &progress,
    };
    let report = match &arguments.against {
        Some(path) => conform.with_recording(path, arguments.thin.as_deref()),
        None => {
            let fresh = || {
                std::time::UNIX_EPOCH
                    .elapsed()
                    .unwrap_or_default()
                    .as_secs()
            };
            let seed = arguments.seed.unwrap_or_else(fresh);
            let time = arguments
                .seconds
                .map(|seconds| Duration::from_secs(seconds.into()));
            conform.with_gpu(
                RecordOptions {
                    seed,
                    cases: arguments.cases,
                    api: arguments.api,
                    time,
                },
                arguments.cudart.as_deref(),
                arguments.record.as_deref(),
            )
        }
    };
    bar.finish_and_clear();
    Ok(arguments.output.finish(&report?, std::io::stdout()))
}
