//! Puts a race into words: CUDA's, or PyTorch's if its hook has named the tensors.

use driver_mock::check::{self, Action, Name, ObjectKind, Operand};

use super::evidence::{Access, Race, TimelineEntry, short_name};
use super::violation::Stacks;
use super::{Finding, Kind};

impl Finding {
    pub(super) fn of_race(race: &check::Race, stacks: &mut Stacks<'_>) -> Self {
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
            let mut call = access.call.clone();
            // A whole stack has the operator's frames already, unless it is of another thread.
            if let Some(operand) = &access.operand {
                let taken = call.stack.as_deref().unwrap_or_default();
                let is_new = |frame: &&check::Frame| !stacks.whole || !taken.contains(frame);
                let frames = operand.operator.stack.iter().filter(is_new).chain(taken);
                call.stack = Some(frames.cloned().collect());
            }
            finding.add_site(role, description(access), &call, stacks);
            if let Some(node) = &access.node {
                let added = format!("added by {}", node.name_or_default());
                finding.add_site("node", added, node, stacks);
            }
        }
        let doubt = match second.action {
            Action::Change => "somewhere in ",
            _ if !(first.certain && second.certain) => "at most ",
            _ => "",
        };
        finding.add("bytes", format!("{doubt}{bytes:?} of {}", allocation.name));
        finding.add_object(allocation, stacks);
        if first.operand.is_some() && second.operand.is_some() {
            // It is a segment of PyTorch's allocator. Suppressions may still name its site.
            finding.details.pop();
        }
        if second.action == Action::ReadEarly {
            finding.add("why", "a small copy from pinned memory can take its bytes during the call,\nahead of the order that the legacy stream implies");
        }
        if race.may_be_ordered {
            finding.add(
                "why",
                "no wait orders them, but a host function may, or a polled flag, or a call that is not modelled",
            );
        }
        finding.add("mend", advice(first, second));
        let access = |access: &check::Access| Access {
            action: verb(access),
            stream: stream_name(access.stream),
            kernel: access.kernel.as_deref().map(String::from),
            operator: (access.operand.as_ref()).map(|it| it.operator.name.clone()),
            dtype: access.operand.as_ref().map(|it| it.dtype.clone()),
            shape: access.operand.as_ref().map(|it| it.shape.clone()),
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

fn description(access: &check::Access) -> String {
    let (call, stream) = (access.call.name_or_default(), stream_name(access.stream));
    let Some(Operand {
        operator,
        dtype,
        shape,
        ..
    }) = access.operand.as_deref()
    else {
        return match access.action {
            Action::Change => format!("the host, at some time before {call}"),
            _ => format!("{call} on {stream}"),
        };
    };
    let pass = (operator.backward.as_ref()).map_or(String::new(), |step| format!(" in {step}"));
    format!(
        "{}{pass} {} {dtype}{shape:?} on {stream}",
        operator.name,
        verb(access)
    )
}

fn actor(access: &check::Access) -> String {
    if let Some(operand) = &access.operand {
        return operand.operator.name.clone();
    }
    match (&access.kernel, access.stream) {
        (Some(kernel), _) => format!("the kernel `{}`", short_name(kernel)),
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
        (Action::Atomic, _) => "atomically changes",
        (Action::Poll, _) => "polls",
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
    // Only the second may have had its stack taken.
    let [one, other] = [&first.call, &second.call].map(|it| (it.thread, it.tag, it.return_address));
    let in_one_graph = (in_graph(first) || in_graph(second)) && one == other;
    let operands = [first, second].map(|access| access.operand.as_deref());
    if operands.iter().any(Option::is_some) {
        let streams = match in_one_graph {
            true => [
                "the first's stream",
                "the second's stream, while capturing,",
            ],
            false => [earlier.as_str(), later.as_str()],
        };
        pytorch_advice(operands, streams, second.stream.is_none())
    } else if second.stream.is_none() {
        format!(
            "before the host touches these bytes, synchronize {earlier},\nor an event recorded on it after the first access"
        )
    } else if in_one_graph && first.node.is_some() && second.node.is_some() {
        "add an edge between the two nodes, or between the child graphs that hold them".into()
    } else if in_one_graph {
        "while capturing, record an event after the first access,\nand make the other branch wait for it".into()
    } else {
        format!(
            "record an event on {earlier} after the first access,\nand make {later} wait for it before the second"
        )
    }
}

fn pytorch_advice(
    [first, second]: [Option<&Operand>; 2],
    [earlier, later]: [&str; 2],
    ends_on_host: bool,
) -> String {
    let is_reused = first
        .zip(second)
        .is_some_and(|(a, b)| a.storage != b.storage);
    if ends_on_host {
        format!(
            "a non_blocking copy returns before it is done: before the CPU uses this tensor,\ncall synchronize() on {earlier}, or on an event recorded there after the copy"
        )
    } else if first.is_some_and(|it| it.operator.name.starts_with("c10d::")) {
        format!(
            "call wait() on the collective's work while {later} is current,\nor wait_stream on the stream that did"
        )
    } else if is_reused {
        format!(
            "the first tensor was freed, and its memory went to the second:\nbefore it is dropped, call its record_stream with {earlier},\nor make {later} wait for that stream with wait_stream"
        )
    } else {
        format!("between the two, make {later} wait for {earlier} with wait_stream")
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
