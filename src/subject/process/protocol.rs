//! The lines that pass between ctxcheck and an adapter process. `docs/protocol.md` describes them.

use serde::{Deserialize, Serialize};

/// Fields are added without changing it.
pub(crate) const VERSION: u32 = 1;

/// An adapter process's first line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Hello {
    pub(crate) protocol: u32,
    /// Why the adapter process cannot serve.
    pub(crate) error: Option<String>,
    /// The module that could not be imported, if that is why.
    pub(crate) missing: Option<String>,
    /// Whether the error is the adapter's own, which no other backend would fix.
    pub(crate) in_adapter: bool,
    pub(crate) library: String,
    /// Whether the adapter process outlives a case. If not, it is started again for each.
    pub(crate) forks: bool,
    pub(crate) scripts: bool,
    /// Whether the driver that the adapter process loaded is the mock.
    pub(crate) mock: bool,
    /// Whether a scope is a guard or a closure, and so no object that can be kept.
    pub(crate) guards: bool,
    /// How many programs a search should run, where the usual number would take too long.
    pub(crate) cases: Option<u64>,
    pub(crate) abilities: Vec<String>,
    pub(crate) contract: Vec<String>,
    pub(crate) operations: Vec<OperationLine>,
}

/// Unknown fields are refused here, as a misspelt one would silently switch a check off.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct OperationLine {
    pub(crate) name: String,
    pub(crate) takes: Vec<String>,
    pub(crate) makes: Option<String>,
    pub(crate) needs_context: bool,
    pub(crate) on_current_stream: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verb {
    #[default]
    Begin,
    Finish,
    Init,
    Use,
    With,
    End,
    Push,
    Pop,
    MakeStream,
    MakeScope,
    MakeForeignContext,
    MakeForeignStream,
    Drop,
    Start,
    Exit,
    Work,
    Look,
    Observe,
    Call,
    ForeignSet,
    ForeignPush,
    ForeignPop,
    ForeignRelease,
    ForeignVisible,
    Count,
    Collect,
}

/// One order. Which fields it has depends on its verb.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Request {
    #[serde(rename = "do")]
    pub(crate) verb: Verb,
    /// `None` is a thread that is not under test.
    pub(crate) thread: Option<u32>,
    /// The object that is made or dropped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) device: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) stream: Option<String>,
    /// The legacy default stream of this device.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) default: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) per_thread: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) scope: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) context: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) started: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) operation: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) arguments: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) blocking: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) green: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) priority: Option<i32>,
    /// Which of the library's calls in this step is to fail, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) fail: Option<u32>,
    /// How many devices are visible.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) count: Option<u32>,
    /// The thread whose scopes are collected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) owner: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) overlap: Option<OverlapLine>,
    /// In a script's steps only: it failed when it was taken.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) failed: bool,
}

/// A step's part in a pair. Both are sent before either is answered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct OverlapLine {
    pub(crate) second: bool,
    pub(crate) points: Vec<u32>,
}

/// Asks for a standalone script that takes the steps and then checks what was expected.
#[derive(Debug, Serialize)]
#[serde(tag = "do", rename = "script")]
pub(crate) struct ScriptRequest<'a> {
    pub(crate) title: String,
    pub(crate) steps: &'a [Request],
    pub(crate) expect: &'a Expectation,
}

/// What should have held after a step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "that", rename_all = "snake_case")]
pub(crate) enum Expectation {
    /// Bottom first, or only the top.
    Stack {
        stack: Vec<String>,
        whole: bool,
    },
    Device {
        device: Option<u32>,
    },
    Stream {
        stream: Option<String>,
    },
    DeviceCount {
        count: u32,
    },
    NoContextOn {
        device: u32,
    },
    StreamIsIn {
        context: String,
    },
    StreamLives {
        stream: String,
    },
    MemoryIsOn {
        device: u32,
    },
    LandsOn {
        stream: String,
    },
    Avoids {
        stream: String,
    },
    Succeeds {
        error: String,
    },
    Refused,
    Survives,
    Returns,
    /// Only the mock can tell.
    #[serde(rename = "mock_is_content")]
    MockFindsNothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Done,
    Failed,
    Unsupported,
    Panicked,
    /// The adapter or the installation is wrong, so nothing is learnt of the library.
    Broken,
}

/// The answer to any request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Reply {
    pub(crate) outcome: Option<Outcome>,
    /// In place of an outcome: the case's process ended with this code, or minus a signal.
    pub(crate) exited: Option<i32>,
    pub(crate) error: Option<String>,
    /// An error that a destructor could not return.
    pub(crate) reported: Option<String>,
    /// How many of the step's preemptions took place.
    pub(crate) preempted: u32,
    pub(crate) handle: Option<usize>,
    /// The context of the stream that was made.
    pub(crate) owner: Option<ContextLine>,
    pub(crate) memory: Option<MemoryLine>,
    pub(crate) getters: GettersLine,
    pub(crate) driver: Option<View>,
    pub(crate) script: Option<String>,
    /// Whether the adapter process saw the script fail as reported.
    pub(crate) confirmed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ContextLine {
    pub(crate) handle: usize,
    /// Negative for a destroyed context whose device is forgotten.
    pub(crate) device: i32,
    pub(crate) primary: bool,
    pub(crate) alive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MemoryLine {
    pub(crate) claimed: u32,
    pub(crate) device: u32,
}

/// A getter that the library lacks is absent, and one that says "none" is null.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct GettersLine {
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub(crate) device: Option<Option<u32>>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub(crate) stream: Option<Option<usize>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) count: Option<u32>,
    /// The driver's own count, once it has started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) drivers_count: Option<u32>,
}

fn present<'de, T: Deserialize<'de>, D: serde::Deserializer<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

/// The driver's side, seen from the thread that took the step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct View {
    /// Bottom first.
    pub(crate) stack: Vec<usize>,
    /// If not, `stack` is only the top.
    #[serde(default)]
    pub(crate) whole: bool,
    /// Those on the stack; on the mock, all live ones too.
    pub(crate) contexts: Vec<ContextLine>,
    /// On the mock only.
    pub(crate) landed: Option<Vec<QueuedWork>>,
    /// Whether one of the library's own threads has queued work.
    #[serde(default)]
    pub(crate) landed_elsewhere: bool,
    #[serde(default)]
    pub(crate) dead_streams: Vec<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) failed: Option<FailedCall>,
}

/// The call that a request's `fail` struck.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FailedCall {
    pub(crate) call: String,
    /// Whether another context was current than the one that the step found.
    pub(crate) in_another_context: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct QueuedWork {
    pub(crate) call: String,
    pub(crate) context: usize,
    pub(crate) stream: usize,
}

impl QueuedWork {
    /// Whether it records or waits for an event, and does nothing else.
    pub(crate) fn only_orders(&self) -> bool {
        matches!(
            self.call.as_str(),
            "cuEventRecord"
                | "cuEventRecordWithFlags"
                | "cuStreamWaitEvent"
                | "cudaEventRecord"
                | "cudaEventRecordWithFlags"
                | "cudaStreamWaitEvent"
        )
    }
}

impl Hello {
    pub(crate) fn parse(line: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Version {
            protocol: u32,
        }
        // The version comes first, as a newer line may have any other shape.
        match parse::<Version>(line)?.protocol {
            VERSION => parse(line),
            other => Err(format!(
                "it speaks version {other} of the protocol, and this ctxcheck speaks version {VERSION}"
            )),
        }
    }
}

impl Reply {
    pub(crate) fn parse(line: &[u8]) -> Result<Self, String> {
        let reply: Self = parse(line)?;
        if reply.outcome.is_none() && reply.exited.is_none() {
            return Err("a reply has neither `outcome` nor `exited`".into());
        }
        if let Some(view) = &reply.driver
            && let Some(handle) = view.stack.iter().find(|&&one| view.context(one).is_none())
        {
            return Err(format!("`contexts` lacks {handle}, which is on the stack"));
        }
        Ok(reply)
    }
}

impl View {
    pub(crate) fn context(&self, handle: usize) -> Option<ContextLine> {
        self.contexts
            .iter()
            .find(|one| one.handle == handle)
            .copied()
    }
}

/// For the fuzzer: reads a line as each kind of message, and checks that it survives being written.
pub fn read_any_line(line: &[u8]) {
    fn round_trip<T: Serialize + PartialEq>(line: &[u8], read: fn(&[u8]) -> Result<T, String>) {
        if let Ok(message) = read(line) {
            let written = serde_json::to_vec(&message).expect("every key is a string");
            assert!(!written.contains(&b'\n') && read(&written) == Ok(message));
        }
    }
    round_trip(line, Hello::parse);
    round_trip(line, Reply::parse);
    round_trip(line, parse::<Request>);
}

fn parse<T: serde::de::DeserializeOwned>(line: &[u8]) -> Result<T, String> {
    serde_json::from_slice(line).map_err(|error| {
        let start = String::from_utf8_lossy(&line[..line.len().min(60)]);
        format!("cannot read `{}`: {error}", start.trim_end())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FROZEN: &str = include_str!("../../../tests/formats/protocol-v1.txt");

    #[test]
    fn the_frozen_conversation_is_still_understood() {
        let mut lines = FROZEN.lines().map(|line| line.split_at(2));
        let hello = Hello::parse(lines.next().unwrap().1.as_bytes()).unwrap();
        assert_eq!((&*hello.library, hello.operations.len()), ("toy 1.0", 1));
        let mut replies = Vec::new();
        for (direction, line) in lines {
            if direction == "> " {
                let request: Request = serde_json::from_str(line).unwrap();
                assert_eq!(serde_json::to_string(&request).unwrap(), line);
            } else {
                replies.push(Reply::parse(line.as_bytes()).unwrap());
            }
        }
        let getters = replies[3].getters;
        assert_eq!((getters.device, getters.stream), (Some(None), None));
        assert_eq!(replies.last().unwrap().exited, Some(0));
    }

    #[test]
    fn bad_lines_are_refused_with_their_cause() {
        let newer = Hello::parse(br#"{"protocol":2,"library":{}}"#).unwrap_err();
        assert!(newer.contains("version 2"), "{newer}");
        let misspelt = br#"{"protocol":1,"operations":[{"name":"a","take":[]}]}"#;
        assert!(Hello::parse(misspelt).unwrap_err().contains("`take`"));
        assert!(Reply::parse(b"{}").unwrap_err().contains("outcome"));
        let unlisted = br#"{"outcome":"done","driver":{"stack":[7],"contexts":[]}}"#;
        assert!(Reply::parse(unlisted).unwrap_err().contains("lacks 7"));
        assert!(Reply::parse(b"\xff").unwrap_err().contains("cannot read"));
    }
}
