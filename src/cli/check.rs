//! `ctxcheck check`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use indicatif::{ProgressBar, ProgressStyle};

use super::CommandError;
use super::output::Output;
use super::project::Project;
use super::subject::SubjectFlags;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The library under test: a name from `ctxcheck list`, or the path of your adapter
    #[arg(default_value = "ambient")]
    subject: String,
    #[command(flatten)]
    flags: SubjectFlags,
    /// How many devices the machine has [default: 4, or 2 with --exhaustive]
    #[arg(long, value_name = "N")]
    devices: Option<u32>,
    /// The most threads in a program [default: 3, or 2 with --exhaustive]
    #[arg(long, value_name = "N")]
    threads: Option<u32>,
    /// How many programs to generate [default: suits the subject and backend]
    #[arg(long, value_name = "N")]
    cases: Option<u64>,
    /// The same seed gives the same report
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// Run every program of use, with, end, push and pop with up to DEPTH steps
    #[arg(long, value_name = "DEPTH", conflicts_with_all = ["cases", "seed"])]
    exhaustive: Option<usize>,
    /// Make no driver call fail
    #[arg(long)]
    no_faults: bool,
    /// The most switches between two steps that overlap; 0 for none [default: 2, or 0 with --exhaustive]
    #[arg(long, value_name = "N")]
    preemptions: Option<u32>,
    /// Stop at the first error
    #[arg(long)]
    fail_fast: bool,
    /// How many programs run at once [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<usize>,
    /// Run only part I of N, counting from 1
    #[arg(long, value_name = "I/N", value_parser = shard, default_value = "1/1")]
    shard: (u64, u64),
    /// Where failing programs are saved. Those that are there run first
    #[arg(long, value_name = "DIR", default_value = "ctxcheck-failures")]
    save: PathBuf,
    #[command(flatten)]
    output: Output,
}

fn shard(text: &str) -> Result<(u64, u64), &'static str> {
    let numbers = text
        .split_once('/')
        .and_then(|(index, count)| Some((index.trim().parse().ok()?, count.trim().parse().ok()?)));
    numbers.ok_or("expected two numbers, as in 1/4")
}

/// Each program builds a model and drops it. Giving that memory back to the kernel every time takes
/// a sixth of a search.
fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these only set numbers in the allocator, and no other thread has started.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 20);
        libc::mallopt(libc::M_TOP_PAD, 16 << 20);
    }
}

pub(super) fn execute(arguments: &Arguments) -> Result<ExitCode, CommandError> {
    keep_freed_memory();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let project = Project::find()?;
    let mut check = arguments.flags.checks(&project)?(&arguments.subject)?
        .seed(arguments.seed)
        .faults(!arguments.no_faults)
        .fail_fast(arguments.fail_fast)
        .jobs(arguments.jobs.unwrap_or(cores))
        .shard(arguments.shard.0, arguments.shard.1)
        .save(&arguments.save);
    if let Some(devices) = project.devices.filter(|&count| count > 0) {
        check = check.devices(devices);
    }
    if let Some(depth) = arguments.exhaustive {
        check = check.exhaustive(depth).devices(2).threads(2);
    }
    if let Some(devices) = arguments.devices {
        check = check.devices(devices);
    }
    if let Some(threads) = arguments.threads {
        check = check.threads(threads);
    }
    if let Some(most) = arguments.preemptions {
        check = check.preemptions(most);
    }
    if let Some(cases) = arguments.cases {
        check = check.cases(cases);
    }

    // It draws only where stderr is a terminal.
    let style = ProgressStyle::with_template("{bar:40} {pos}/{len} programs, {eta} left")?;
    let bar = ProgressBar::no_length().with_style(style);
    let shown = bar.clone();
    check.progress = Some(Arc::new(move |done, total| {
        if done == 1 {
            shown.set_length(total);
        }
        shown.set_position(done);
    }));
    let report = check.run();
    bar.finish_and_clear();
    let mut report = report?;
    project.describe(&mut report);
    Ok(arguments.output.finish(&report, std::io::stdout()))
}
