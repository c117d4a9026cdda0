//! Turns the checker's violations into findings.

use driver_mock::check::{
    self, Action, CallSite, Misuse, MisuseKind, Name, Object, ObjectKind, Violation,
};

use super::evidence::{Access, Frame, Race, Site, TimelineEntry, without_parameters};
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
    fn add_site(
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
            site.stack.iter().collect()
        } else {
            Vec::from_iter(site.caller())
        };
        text.extend(shown.iter().map(|frame| format!("\n  from {frame}")));
        self.add(role, text);
        self.sites.push(site);
    }

    fn add_object(&mut self, object: &Object, stacks: &mut Stacks<'_>) {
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
        };
        let mut finding = Self::new(kind, &misuse.summary);
        // For what was left behind, the call is the one that made it.
        if !matches!(kind, Kind::Leak | Kind::IdleContext) {
            finding.add_site(
                "call",
                misuse.call.name_or_default().into(),
                &misuse.call,
                stacks,
            );
        }
        if let Some(object) = &misuse.object {
            finding.add_object(object, stacks);
        }
        finding
    }

    fn of_race(race: &check::Race, stacks: &mut Stacks<'_>) -> Self {
        let check::Race {
            first,
            second,
            bytes,
            allocation,
            ..
        } = race;
        let kind = if race.is_certain() {
            Kind::Race
        } else {
            Kind::PossibleRace
        };
        let message = format!(
            "{} {} memory that {} {}, with no wait between them",
            actor(second),
            verb(second),
            actor(first),
            verb(first)
        );
        let mut finding = Self::new(kind, message);
        for (role, access) in [("first", first), ("second", second)] {
            let call = access.call.name_or_default();
            let what = match access.action {
                Action::Change => format!("the host, at some time before {call}"),
                _ => format!("{call} on {}", stream_name(access.stream)),
            };
            finding.add_site(role, what, &access.call, stacks);
        }
        let doubt = match second.action {
            Action::Change => "somewhere in ",
            _ if !race.is_certain() => "at most ",
            _ => "",
        };
        finding.add("bytes", format!("{doubt}{bytes:?} of {}", allocation.name));
        finding.add_object(allocation, stacks);
        if second.action == Action::ReadEarly {
            finding.add("why", "a small copy from pinned memory can take its bytes during the call,\nahead of the order that the legacy stream implies");
        }
        finding.add("mend", advice(first, second));
        let access = |access: &check::Access| Access {
            action: verb(access),
            stream: stream_name(access.stream),
            kernel: access.kernel.as_deref().map(String::from),
            timeline_index: index_of(&race.history, access.number).unwrap_or(0),
        };
        finding.race = Some(Box::new(Race {
            accesses: [access(first), access(second)],
            allocation: allocation.name.to_string(),
            bytes: bytes.clone(),
            timeline: timeline(&race.history),
        }));
        finding
    }
}

fn stream_name(stream: Option<Name>) -> String {
    stream.map_or("the host".into(), |stream| stream.to_string())
}

fn actor(access: &check::Access) -> String {
    match (&access.kernel, access.stream) {
        (Some(kernel), _) => format!("the kernel `{}`", without_parameters(kernel)),
        (None, None) => "the host".into(),
        (None, Some(_)) if access.action == Action::Reuse => "a pool".into(),
        (None, Some(_)) => access.call.name_or_default().into(),
    }
}

fn verb(access: &check::Access) -> &'static str {
    match (access.action, access.certain) {
        (Action::Read | Action::ReadEarly, true) => "reads",
        (Action::Read | Action::ReadEarly, false) => "may read",
        (Action::Write | Action::Change, true) => "writes",
        (Action::Write | Action::Change, false) => "may write",
        (Action::Allocate, _) => "allocates",
        (Action::Free, _) => "frees",
        (Action::Reuse, _) => "reuses",
    }
}

fn advice(first: &check::Access, second: &check::Access) -> String {
    let in_graph = |access: &check::Access| {
        access
            .stream
            .is_some_and(|stream| stream.what == ObjectKind::GraphBranch)
    };
    let launching = |access| {
        if in_graph(access) {
            "the stream that launches the graph".into()
        } else {
            stream_name(access.stream)
        }
    };
    let (earlier, later) = (launching(first), launching(second));
    if second.stream.is_none() {
        format!(
            "before the host touches these bytes, synchronize {earlier},\nor an event recorded on it after the first access"
        )
    } else if in_graph(first) && in_graph(second) && first.call == second.call {
        "while capturing, record an event after the first access,\nand make the other branch wait for it".into()
    } else {
        format!(
            "record an event on {earlier} after the first access,\nand make {later} wait for it before the second"
        )
    }
}

fn index_of(history: &[check::HistoryEntry], number: u64) -> Option<usize> {
    history.iter().position(|entry| entry.number == number)
}

fn timeline(history: &[check::HistoryEntry]) -> Vec<TimelineEntry> {
    let entry = |(index, entry): (usize, &check::HistoryEntry)| TimelineEntry {
        stream: stream_name(entry.stream),
        call: entry.call.to_string(),
        waits: entry.waits_for.is_some(),
        waits_for: entry.waits_for.and_then(|number| index_of(history, number)),
        after_gap: history[..index]
            .last()
            .is_some_and(|previous| !entry.comes_right_after(previous)),
    };
    history.iter().enumerate().map(entry).collect()
}
