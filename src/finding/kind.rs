//! The kinds of finding. Their names are stable: flags and suppression files use them.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use crate::program::text::{quoted, suggestion};

/// Whether a finding fails the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// Reported, and the exit code is 1.
    Error,
    /// Reported only.
    Note,
}

macro_rules! kinds {
    ($($variant:ident $name:literal $severity:ident $summary:literal,)*) => {
        /// What sort of thing is wrong. `docs/findings.md` gives the cause and fix of each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Kind {
            $(#[doc = $summary] $variant,)*
        }

        impl Kind {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The stable name, such as `stream-not-restored`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The severity that the kind has unless the user moves it.
            pub fn severity(self) -> Severity {
                match self { $(Self::$variant => Severity::$severity,)* }
            }

            /// What the kind means, in one line.
            pub fn summary(self) -> &'static str {
                match self { $(Self::$variant => $summary,)* }
            }
        }
    };
}

kinds! {
    ContextNotRestored "context-not-restored" Error "Leaving a scope did not put back the context that its start found",
    ContextChanged "context-changed" Error "A call that should leave the thread's contexts alone changed them",
    WrongContext "wrong-context" Error "Choosing a stream, device or context bound something else",
    StreamNotRestored "stream-not-restored" Error "Leaving a scope did not put back the stream that its start found",
    WrongStream "wrong-stream" Error "The current stream is not the one that this thread chose",
    WrongDevice "wrong-device" Error "The library's current device is not that of the current context",
    WrongRoute "wrong-route" Error "Work landed on another stream than the one that it was meant for",
    WrongObject "wrong-object" Error "An object was made in another context, or with other options, than was asked",
    WrongNppContext "wrong-npp-context" Error "An NPP stream context is not that of the device and its current stream",
    WrongDispatch "wrong-dispatch" Error "A plan skipped, repeated or misordered its operations",
    MissingWait "missing-wait" Error "A wait that was asked for does not order the work",
    NeedlessWait "needless-wait" Note "A plan makes a wait that its other waits imply",
    UnexpectedError "unexpected-error" Error "A step failed for no reason that the contract knows",
    MissingError "missing-error" Error "A step that must be refused was accepted",
    SilentFailure "silent-failure" Error "A driver call failed, the state is wrong, and no error was reported",
    SubjectPanicked "subject-panicked" Error "The library panicked",
    SubjectCrashed "subject-crashed" Error "The library's process died",
    SubjectHung "subject-hung" Error "The library did not finish a step in time",
    StrayContext "stray-context" Error "A context came to life on a device that the program never named",
    DestroyedInUse "destroyed-in-use" Error "A stream or context was destroyed while it was held, current or saved",
    ContextLeaked "context-leaked" Error "A retain or a private context outlived the library and all its objects",

    Race "race" Error "Two accesses to the same bytes, one of them a write, with nothing to order them",
    UseAfterFree "use-after-free" Error "Freed memory was used",
    DoubleFree "double-free" Error "Memory was freed twice",
    ContextMismatch "context-mismatch" Error "A kernel or an event was used with a stream of another context",
    UseAfterDestroy "use-after-destroy" Error "A destroyed stream, event or context was used",
    UnmatchedRelease "unmatched-release" Error "A primary context was released more often than it was retained",
    PossibleRace "possible-race" Note "A race, unless the accesses are fewer than guessed or something unseen orders them",
    PossibleUseAfterFree "possible-use-after-free" Note "A kernel was given freed memory, and its PTX may use it",
    IdleContext "idle-context" Note "A context was made on a device that did no work",
    UnpoppedContext "unpopped-context" Note "A thread ended without popping a context that it had pushed",
    UncapturedWork "uncaptured-work" Note "A capturing thread queued work outside its capture, so the graph will not repeat it",
    ForkAfterInit "fork-after-init" Note "A call failed because the process was forked after the driver had started",
    DriverError "driver-error" Note "A call returned an error, which the program may be expecting",
    Leak "leak" Note "Memory, a stream or an event was never given back",

    ModelDiffers "model-differs" Error "The mock and a real driver answer the same call differently",

    IllegalAddress "illegal-address" Error "Memory was accessed that is out of bounds, freed, misaligned or out of reach",
    KernelHung "kernel-hung" Error "A kernel cannot end, or did not in the time allowed",
    KernelFailed "kernel-failed" Note "A kernel trapped, failed an assertion or ran out of stack, which the program may be expecting",
    PossibleIllegalAddress "possible-illegal-address" Note "A kernel was given memory out of its device's reach, and its PTX may use it",
    NoContext "no-context" Note "A call failed because its thread has no current context",
    BrokenCapture "broken-capture" Note "A call invalidated a stream capture",
    Incomplete "incomplete" Note "Some of the command's work was not checked",
    CrossDeviceLaunch "cross-device-launch" Note "The runtime launched a kernel into a stream of another device than the current one",
}

impl Kind {
    /// The kind that this is a case of. Flags and rules that name that one hold for both.
    pub(crate) fn general(self) -> Self {
        match self {
            Self::NoContext | Self::BrokenCapture => Self::DriverError,
            other => other,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Error => "error",
            Self::Note => "note",
        })
    }
}

/// A name that no [`Kind`] has. Its message suggests the nearest.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct UnknownKind(String);

impl FromStr for Kind {
    type Err = UnknownKind;

    fn from_str(name: &str) -> Result<Self, UnknownKind> {
        let mut kinds = Self::ALL.iter().copied();
        let found = kinds.find(|kind| kind.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            let hint = suggestion(name, Self::ALL.iter().map(|kind| kind.name()));
            UnknownKind(format!("{} is not a kind of finding{hint}", quoted(name)))
        })
    }
}

impl<'de> serde::Deserialize<'de> for Kind {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
