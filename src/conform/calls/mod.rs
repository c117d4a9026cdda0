//! The calls that a program may make: their signatures, and the values worth trying.
//! Nothing here says what a call should answer.

mod driver;
mod runtime;

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::LazyLock;

use Object::*;
use Param::*;
pub(super) use runtime::{KERNELS, KERNELS_PTX, TRAP, VARIABLE};

/// One of CUDA's two interfaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(crate) enum Api {
    /// libcuda alone
    Driver,
    /// libcudart, with some calls of libcuda among its own
    Runtime,
}

impl Api {
    pub(super) fn calls(self) -> &'static [CallSpec] {
        match self {
            Self::Driver => driver::CALLS,
            Self::Runtime => runtime::CALLS,
        }
    }
}

/// A kind of object that a program names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Object {
    Context,
    Stream,
    Event,
    Module,
    Library,
    Function,
    Kernel,
    /// A kernel that is registered with the runtime, which names it by an address of the host's.
    RegisteredKernel,
    /// A `__device__` variable, likewise.
    Variable,
    Graph,
    Executable,
    Pool,
    Memory(Space),
}

/// What made a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Space {
    Device,
    Pooled,
    Managed,
    Pinned,
    Pageable,
}

impl Space {
    pub(super) fn is_on_host(self) -> bool {
        !matches!(self, Self::Device | Self::Pooled)
    }
}

/// Where a call's signature says that an address points.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Device,
    Host,
    Either,
    /// It names a variable.
    Symbol,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Param {
    /// A handle.
    Uses(Object),
    /// A handle that success destroys.
    Ends(Object),
    /// Receives a new handle or buffer.
    Makes(Object),
    /// A kernel, in any form that the call takes.
    Launchable,
    /// Receives a value that is compared.
    Out,
    /// Receives a value that may rightly differ, such as a time or an id.
    Unseen,
    /// Receives a struct. Its fields at these offsets, of these sizes, are compared.
    Fields(&'static [(usize, usize)]),
    /// A string: usual ones, and wrong ones.
    Text(&'static [&'static CStr], &'static [&'static CStr]),
    /// A `cudaMemcpyKind`, which gives the sides of a copy's addresses.
    Direction,
    /// A number: usual values, and wrong or unusual ones.
    Number(&'static [i64], &'static [i64]),
    /// A number passed by address, and replaced by a value that is compared.
    Swapped(&'static [i64], &'static [i64]),
    /// The size of a new buffer.
    Size,
    /// Elements of this size in a row.
    Count(u64),
    Pitch,
    Rows,
    Reads(Side),
    Writes(Side),
    /// An address whose bytes are left alone.
    About,
    /// An address that success frees, usually of this space.
    Frees(Space),
    /// Supplied by the worker, and not written in programs.
    Implied(Constant),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Constant {
    Value(u64),
    Bytes(&'static [u8]),
    PoolProperties,
    HostFunction,
    Callback,
    GateTicket,
}

/// Calls that the generator weighs together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Group {
    LastError,
    Device,
    Stack,
    /// Changes what outlives a program, so it needs a process of its own.
    Process,
    Stream,
    Event,
    Wait,
    Allocation,
    Pointer,
    Managed,
    Pool,
    Move,
    Code,
    Launch,
    Capture,
    /// Placed by the generator only where it is wanted.
    Placed,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct CallSpec {
    /// A symbol of libcuda or libcudart, or one of the worker's own steps.
    pub name: &'static str,
    /// The driver's call that is used for the same purpose, and takes the same care. Else its name.
    pub like: &'static str,
    pub group: Group,
    pub params: &'static [Param],
}

impl CallSpec {
    pub(super) fn all() -> impl Iterator<Item = &'static Self> {
        driver::CALLS.iter().chain(runtime::CALLS)
    }

    pub(super) fn named(name: &str) -> Option<&'static Self> {
        static INDEX: LazyLock<HashMap<String, &CallSpec>> = LazyLock::new(|| {
            CallSpec::all()
                .map(|call| (call.name.to_lowercase(), call))
                .collect()
        });
        INDEX.get(&name.to_lowercase()).copied()
    }

    /// The parameters that a program spells out.
    pub(super) fn written(&self) -> impl Iterator<Item = Param> {
        self.params
            .iter()
            .copied()
            .filter(|param| !matches!(param, Implied(_)))
    }

    /// None for the worker's own steps.
    pub(super) fn api(&self) -> Option<Api> {
        match self.name.strip_prefix("cu")? {
            rest if rest.starts_with("da") => Some(Api::Runtime),
            _ => Some(Api::Driver),
        }
    }

    pub(super) fn is_runtimes(&self) -> bool {
        self.api() == Some(Api::Runtime)
    }
}

/// The size of every buffer that has one.
pub(super) const BUFFER: u64 = 256;

const ZERO: Param = Implied(Constant::Value(0));
const ONE: Param = Implied(Constant::Value(1));
const TICKET: Param = Implied(Constant::GateTicket);
const DEVICE: Param = Number(&[0], &[99, -1]);
const NO_FLAGS: Param = Number(&[0], &[8]);
const CONTEXT_FLAGS: Param = Number(&[0, 0, 1, 2, 4, 8], &[3, 16, 4096]);
const STREAM_FLAGS: Param = Number(&[0, 1], &[2, 8]);
const MODE: (&[i64], &[i64]) = (&[0, 1, 2], &[7]);
const BYTE: Param = Number(&[1, 2, 3, 0x55, 0xfe], &[]);
const BLOCK: Param = Number(&[1, 8, 32], &[0, 64, 1025]);
const SHARED: Param = Number(&[0, 0, 1024, 49_152], &[49_153, 300_000]);
const STREAM: Param = Uses(Stream);
const EVENT: Param = Uses(Event);
const TO_DEVICE: Param = Writes(Side::Device);
const FROM_DEVICE: Param = Reads(Side::Device);
const TO_HOST: Param = Writes(Side::Host);
const FROM_HOST: Param = Reads(Side::Host);
const TO_ANY: Param = Writes(Side::Either);
const FROM_ANY: Param = Reads(Side::Either);

macro_rules! calls {
    ($($group:ident { $($name:ident $(like $like:ident)? ($($param:expr),*);)* })*) => {
        pub(super) static CALLS: &[CallSpec] = &[$($(
            CallSpec {
                name: stringify!($name),
                like: [$(stringify!($like),)? stringify!($name)][0],
                group: Group::$group,
                params: &[$($param),*],
            },
        )*)*];
    };
}
use calls;
