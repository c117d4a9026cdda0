//! Turns a run's records into findings.

use driver_mock::abi::records::ViolationRecord;
use driver_mock::check::{self, MisuseKind, Violation};

use super::symbols::{Symbols, demangled};
use crate::finding::{Finding, Frame, Kind, Policy, Stacks, fold};

/// Judged one by one and then folded, so that a rule for one test cannot hide another's finding.
pub(crate) fn findings(
    records: &[ViolationRecord],
    policy: &Policy,
    subject: &str,
    whole_stacks: bool,
) -> Vec<Finding> {
    let mut symbols = Symbols::default();
    let records = records.iter();
    let records = records.filter(|record| !is_pytorchs_own(&record.violation));
    fold(records.filter_map(|record| {
        let stacks = &mut Stacks {
            name: &mut |call| symbols.stack(call),
            whole: whole_stacks,
        };
        let mut finding = Finding::of_violation(&with_readable_kernels(&record.violation), stacks);
        // PyTorch's first copy between two devices makes an event on every device.
        let mut frames = finding.sites.iter().flat_map(|site| &site.stack);
        let is_guard = |it: &Frame| {
            it.function
                .as_deref()
                .is_some_and(|it| it.starts_with("c10::cuda::ExchangeDevice"))
        };
        if finding.kind == Kind::IdleContext && frames.any(is_guard) {
            return None;
        }
        finding.count = record.count;
        finding.tests.extend(match record.test.as_str() {
            "" => cargo_test(&symbols.stack(record.violation.call()), &record.thread_name),
            named => Some(named.to_owned()),
        });
        policy.judge(finding, subject)
    }))
}

/// PyTorch keeps its pools until the process ends, and its allocator deals with its own failures,
/// as when it frees its cache and tries again.
fn is_pytorchs_own(violation: &Violation) -> bool {
    let Violation::Misuse(misuse) = violation else {
        return false;
    };
    let mut frames = misuse.call.stack.iter().flat_map(|stack| stack.iter());
    let library = frames.find_map(|frame| match frame {
        check::Frame::Native { library, .. } => library.rsplit('/').next(),
        check::Frame::Python { .. } => None,
    });
    match (misuse.kind, library) {
        (MisuseKind::Leak, Some("libc10_cuda.so" | "libtorch_cuda.so")) => true,
        (MisuseKind::Leak, Some("libtorch_python.so")) => misuse.call.name.contains("Event"),
        (MisuseKind::DriverError, Some("libc10_cuda.so")) => {
            matches!(
                &*misuse.call.name,
                "cudaMalloc" | "cuMemCreate" | "cudaDeviceEnablePeerAccess"
            )
        }
        _ => false,
    }
}

fn with_readable_kernels(violation: &Violation) -> Violation {
    let mut violation = violation.clone();
    if let Violation::Race(race) = &mut violation {
        for name in [&mut race.first.kernel, &mut race.second.kernel]
            .into_iter()
            .flatten()
        {
            *name = demangled(name).into();
        }
    }
    if let Violation::Misuse(misuse) = &mut violation {
        misuse.kernel = misuse.kernel.as_deref().map(|it| demangled(it).into());
        if let Some(site) = &mut misuse.in_kernel {
            site.function = demangled(&site.function);
        }
    }
    violation
}

/// Rust's test harness names a thread after its test, but the system keeps only the start of that
/// name. The stack has the rest.
fn cargo_test(stack: &[Frame], thread_name: &str) -> Option<String> {
    let functions: Vec<_> = stack
        .iter()
        .filter_map(|frame| frame.function.as_deref())
        .collect();
    let harness = functions
        .iter()
        .position(|function| function.starts_with("test::"))?;
    let mut paths = functions[..harness]
        .iter()
        .rev()
        .filter_map(|function| Some(function.split_once("::")?.1));
    let whole = paths.find(|path| !thread_name.is_empty() && path.starts_with(thread_name));
    let name = whole
        .and_then(|path| path.split("::{").next())
        .unwrap_or(thread_name);
    (!name.is_empty()).then(|| name.to_owned())
}
