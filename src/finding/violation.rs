//! Turns the checker's violations into findings.

use driver_mock::check::{CallSite, KernelSite, Misuse, MisuseKind, Object, Violation};

use super::evidence::{Frame, Site, short_name};
use super::{Finding, Kind};

/// How stacks get their names, and how much of them is shown.
pub(crate) struct Stacks<'a> {
    pub(crate) name: &'a mut dyn FnMut(&CallSite) -> Vec<Frame>,
    pub(crate) whole: bool,
}

// The mock's types are no part of the API.
#[doc(hidden)]
impl From<&Violation> for Finding {
    /// A call with a tag is shown as that step.
    fn from(violation: &Violation) -> Self {
        let name = &mut |_: &CallSite| Vec::new();
        Self::of_violation(violation, &mut Stacks { name, whole: false })
    }
}

impl Finding {
    pub(crate) fn of_violation(violation: &Violation, stacks: &mut Stacks<'_>) -> Self {
        let mut finding = match violation {
            Violation::Race(race) => Self::of_race(race, stacks),
            Violation::Misuse(misuse) => Self::of_misuse(misuse, stacks),
        };
        finding.operation = Some(violation.call().name.to_string()).filter(|name| !name.is_empty());
        finding
    }

    /// Adds a call to the evidence: `what` it did, on which thread, and from where.
    pub(super) fn add_site(
        &mut self,
        role: &'static str,
        what: String,
        call: &CallSite,
        stacks: &mut Stacks<'_>,
    ) {
        let site = Site {
            role,
            call: call.name.to_string(),
            thread: call.thread,
            stack: (stacks.name)(call),
        };
        let mut text = match call.tag {
            0 => format!("{what}, thread {}", call.thread),
            step => format!("{what}, step {step}"),
        };
        let shown: Vec<_> = if stacks.whole {
            site.stack.iter().filter(|it| !it.is_hook()).collect()
        } else {
            site.callers()
        };
        text.extend(shown.iter().map(|frame| format!("\n  from {frame}")));
        self.add(role, text);
        self.sites.push(site);
    }

    pub(super) fn add_object(&mut self, object: &Object, stacks: &mut Stacks<'_>) {
        let Object {
            name,
            bytes,
            made,
            ended,
            ..
        } = object;
        let size = if name.what.is_memory() {
            format!(" ({bytes} bytes)")
        } else {
            String::new()
        };
        self.add_site(
            "made",
            format!("{name}{size} by {}", made.name_or_default()),
            made,
            stacks,
        );
        if let Some(ended) = ended {
            self.add_site(
                "ended",
                format!("by {}", ended.name_or_default()),
                ended,
                stacks,
            );
        }
    }

    fn of_misuse(misuse: &Misuse, stacks: &mut Stacks<'_>) -> Self {
        let kind = match misuse.kind {
            MisuseKind::UseAfterFree => Kind::UseAfterFree,
            MisuseKind::PossibleUseAfterFree => Kind::PossibleUseAfterFree,
            MisuseKind::UseAfterDestroy => Kind::UseAfterDestroy,
            MisuseKind::DoubleFree => Kind::DoubleFree,
            MisuseKind::UnmatchedRelease => Kind::UnmatchedRelease,
            MisuseKind::WrongContext => Kind::ContextMismatch,
            MisuseKind::IdleContext => Kind::IdleContext,
            MisuseKind::UnpoppedContext => Kind::UnpoppedContext,
            MisuseKind::Leak => Kind::Leak,
            MisuseKind::DriverError => Kind::DriverError,
            MisuseKind::UncapturedWork => Kind::UncapturedWork,
            MisuseKind::ForkAfterInit => Kind::ForkAfterInit,
            MisuseKind::IllegalAddress => Kind::IllegalAddress,
            MisuseKind::KernelHung => Kind::KernelHung,
            MisuseKind::KernelFailed => Kind::KernelFailed,
            MisuseKind::PossibleIllegalAddress => Kind::PossibleIllegalAddress,
            MisuseKind::NoContext => Kind::NoContext,
            MisuseKind::BrokenCapture => Kind::BrokenCapture,
            MisuseKind::CrossDeviceLaunch => Kind::CrossDeviceLaunch,
            MisuseKind::Forgotten | MisuseKind::WaitAbandoned => Kind::Incomplete,
        };
        let mut finding = match misuse.kernel.as_deref().map(short_name) {
            Some(kernel) => Self::new(kind, format!("the kernel `{kernel}` {}", misuse.summary)),
            None => Self::new(kind, &misuse.summary),
        };
        if let Some(site) = &misuse.in_kernel {
            finding.add_kernel_site(site);
        }
        // For what was left behind, the call is the one that made it.
        if !matches!(kind, Kind::Leak | Kind::IdleContext) {
            finding.add_site(
                "call",
                misuse.call.name_or_default().into(),
                &misuse.call,
                stacks,
            );
        }
        if let Some(began) = &misuse.began {
            finding.add_site(
                "began",
                format!("by {}", began.name_or_default()),
                began,
                stacks,
            );
        }
        if let Some(object) = &misuse.object {
            finding.add_object(object, stacks);
        }
        let help = match kind {
            Kind::KernelHung => "if it is only slow on a CPU, raise --kernel-timeout",
            _ if misuse.kind == MisuseKind::WaitAbandoned => "add --execute",
            Kind::Incomplete => {
                "synchronize now and then, or test at a smaller size; docs/races.md has the limits"
            }
            Kind::IllegalAddress if misuse.summary.starts_with("the host ") => {
                "copy the bytes to the host, or allocate managed memory"
            }
            _ => return finding,
        };
        finding.add("mend", help);
        finding
    }

    fn add_kernel_site(&mut self, site: &KernelSite) {
        let [block, thread] = [site.block, site.thread].map(|[x, y, z]| format!("({x}, {y}, {z})"));
        self.add("thread", format!("{thread} of block {block}"));
        let function = short_name(&site.function);
        let source = match &site.source {
            Some(source) => format!("{function} at {source}"),
            None => format!("{function}; compile with line information to see the line"),
        };
        self.add("in", source);
    }
}
