//! The calls that a driver program may make: their signatures, and the values worth trying.
//! Nothing here says what a call should answer.

use std::collections::HashMap;
use std::sync::LazyLock;

use Group as G;
use Object::*;
use Param::*;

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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Param {
    /// A handle.
    Uses(Object),
    /// A handle that success destroys.
    Ends(Object),
    /// Receives a new handle or buffer.
    Makes(Object),
    /// A function, or a library's kernel.
    Launchable,
    /// Receives a value that is compared.
    Out,
    /// Receives a value that may rightly differ, such as a time or an id.
    Unseen,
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
    Device,
    Stack,
    /// Changes what outlives a program, so it needs a process of its own.
    Process,
    Stream,
    Event,
    Wait,
    Allocation,
    Pointer,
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
    /// A symbol of libcuda, or one of the worker's own steps.
    pub name: &'static str,
    pub group: Group,
    pub params: &'static [Param],
}

impl CallSpec {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        static INDEX: LazyLock<HashMap<String, &CallSpec>> = LazyLock::new(|| {
            CALLS
                .iter()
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

    pub(super) fn is_drivers(&self) -> bool {
        self.name.starts_with("cu")
    }
}

/// The size of every buffer that has one.
pub(super) const BUFFER: u64 = 256;

const PTX: Param = Implied(Constant::Bytes(
    b".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry idle() { ret; }\n\0",
));
const ENTRY: Param = Implied(Constant::Bytes(b"idle\0"));

const ZERO: Param = Implied(Constant::Value(0));
const ONE: Param = Implied(Constant::Value(1));
const TICKET: Param = Implied(Constant::GateTicket);
const DEVICE: Param = Number(&[0], &[99, -1]);
const NO_FLAGS: Param = Number(&[0], &[8]);
const CONTEXT_FLAGS: Param = Number(&[0, 0, 1, 2, 4, 8], &[3, 16, 4096]);
const STREAM_FLAGS: Param = Number(&[0, 1], &[2, 8]);
const LIMIT: Param = Number(&[0, 1, 2], &[99]);
const MODE: (&[i64], &[i64]) = (&[0, 1, 2], &[7]);
const BYTE: Param = Number(&[1, 2, 3, 0x55, 0xfe], &[]);
const HALF: Param = Number(&[0x0102, 0xa0b0], &[]);
const WORD: Param = Number(&[0x0102_0304, 0x7060_5040], &[]);
const GRID: Param = Number(&[1, 2, 65_535], &[0, 65_536]);
const BLOCK: Param = Number(&[1, 8, 32], &[0, 64, 1025]);
const SHARED: Param = Number(&[0, 0, 1024, 49_152], &[49_153, 300_000]);
const POINTER_ATTRIBUTE: Param = Number(&[1, 2, 3, 4, 6, 8, 9, 11, 12, 13, 17], &[0, 99]);
const STREAM: Param = Uses(Stream);
const EVENT: Param = Uses(Event);
const TO_DEVICE: Param = Writes(Side::Device);
const FROM_DEVICE: Param = Reads(Side::Device);
const TO_HOST: Param = Writes(Side::Host);
const FROM_HOST: Param = Reads(Side::Host);
const TO_ANY: Param = Writes(Side::Either);
const FROM_ANY: Param = Reads(Side::Either);

macro_rules! calls {
    ($($group:ident { $($name:ident($($param:expr),*);)* })*) => {
        pub(super) static CALLS: &[CallSpec] = &[$($(
            CallSpec { name: stringify!($name), group: G::$group, params: &[$($param),*] },
        )*)*];
    };
}

calls! {
    Placed {
        cuInit(Number(&[0], &[1]));
        // A host function blocks its stream until the next `release`.
        cuLaunchHostFunc(STREAM, Implied(Constant::HostFunction), TICKET);
        cuStreamAddCallback(STREAM, Implied(Constant::Callback), TICKET, NO_FLAGS);
        release();
        malloc(Makes(Memory(Space::Pageable)));
        // The host writes a buffer, or compares its bytes.
        poke(TO_HOST, BYTE);
        look(FROM_HOST);
    }
    Device {
        cuDriverGetVersion(Unseen);
        cuDeviceGetCount(Out);
        cuDeviceGet(Out, DEVICE);
        cuDeviceGetAttribute(Out, Number(&[1, 2, 4, 5, 8, 10, 14, 19, 41, 83, 115], &[0, 999]), DEVICE);
        cuDeviceTotalMem_v2(Unseen, DEVICE);
        cuDeviceCanAccessPeer(Out, DEVICE, DEVICE);
        cuDevicePrimaryCtxGetState(DEVICE, Out, Out);
        cuMemGetInfo_v2(Unseen, Unseen);
        cuCtxGetFlags(Out);
        cuCtxGetCacheConfig(Out);
        cuCtxGetLimit(Unseen, LIMIT);
        cuCtxGetId(Uses(Context), Unseen);
        cuCtxGetApiVersion(Uses(Context), Out);
        cuCtxGetStreamPriorityRange(Out, Out);
        cuCtxEnablePeerAccess(Uses(Context), NO_FLAGS);
        cuCtxDisablePeerAccess(Uses(Context));
    }
    Stack {
        cuCtxPushCurrent_v2(Uses(Context));
        cuCtxPopCurrent_v2(Out);
        cuCtxSetCurrent(Uses(Context));
        cuCtxGetCurrent(Out);
        cuCtxGetDevice(Out);
    }
    Process {
        cuDevicePrimaryCtxRetain(Makes(Context), DEVICE);
        cuDevicePrimaryCtxRelease_v2(DEVICE);
        cuDevicePrimaryCtxReset_v2(DEVICE);
        cuDevicePrimaryCtxSetFlags_v2(DEVICE, CONTEXT_FLAGS);
        cuCtxCreate_v2(Makes(Context), CONTEXT_FLAGS, DEVICE);
        cuCtxDestroy_v2(Ends(Context));
        cuCtxSetFlags(CONTEXT_FLAGS);
        cuCtxSetLimit(Number(&[1, 2], &[99]), Number(&[4 << 20, 16 << 20], &[]));
    }
    Stream {
        cuStreamCreate(Makes(Stream), STREAM_FLAGS);
        cuStreamCreateWithPriority(Makes(Stream), STREAM_FLAGS, Number(&[0, -1, -5, -99, 7], &[]));
        cuStreamDestroy_v2(Ends(Stream));
        cuStreamGetFlags(STREAM, Out);
        cuStreamGetPriority(STREAM, Out);
        cuStreamGetCtx(STREAM, Out);
        cuStreamGetId(STREAM, Unseen);
    }
    Event {
        cuEventCreate(Makes(Event), Number(&[0, 0, 1, 2, 3], &[4, 8, 64]));
        cuEventDestroy_v2(Ends(Event));
        cuEventRecord(EVENT, STREAM);
        cuEventRecord_ptsz(EVENT, STREAM);
        cuEventRecordWithFlags(EVENT, STREAM, NO_FLAGS);
        cuStreamWaitEvent(STREAM, EVENT, NO_FLAGS);
        cuEventElapsedTime(Unseen, EVENT, EVENT);
    }
    Wait {
        cuCtxSynchronize();
        cuStreamSynchronize(STREAM);
        cuStreamSynchronize_ptsz(STREAM);
        cuStreamQuery(STREAM);
        cuEventSynchronize(EVENT);
        cuEventQuery(EVENT);
    }
    Allocation {
        cuMemAlloc_v2(Makes(Memory(Space::Device)), Size);
        cuMemAllocManaged(Makes(Memory(Space::Managed)), Size, Number(&[1, 1, 2], &[0, 4]));
        cuMemAllocHost_v2(Makes(Memory(Space::Pinned)), Size);
        cuMemHostAlloc(Makes(Memory(Space::Pinned)), Size, Number(&[0, 1, 2, 3], &[64]));
        cuMemAllocAsync(Makes(Memory(Space::Pooled)), Size, STREAM);
        cuMemFree_v2(Frees(Space::Device));
        cuMemFreeHost(Frees(Space::Pinned));
        cuMemFreeAsync(Frees(Space::Pooled), STREAM);
        cuMemHostRegister_v2(About, Number(&[BUFFER as i64], &[0]), Number(&[0, 1, 2], &[64]));
        cuMemHostUnregister(About);
    }
    Pointer {
        cuPointerGetAttribute(Out, POINTER_ATTRIBUTE, About);
        cuPointerGetAttributes(Out, POINTER_ATTRIBUTE, About);
        cuMemGetAddressRange_v2(Out, Out, About);
        cuMemHostGetDevicePointer_v2(Out, About, NO_FLAGS);
        cuMemHostGetFlags(Out, About);
    }
    Pool {
        cuDeviceGetDefaultMemPool(Makes(Pool), DEVICE);
        cuDeviceGetMemPool(Out, DEVICE);
        cuDeviceSetMemPool(DEVICE, Uses(Pool));
        cuMemPoolCreate(Makes(Pool), Implied(Constant::PoolProperties));
        cuMemPoolDestroy(Ends(Pool));
        cuMemPoolGetAttribute(Uses(Pool), Number(&[1, 2, 3, 4], &[0, 99]), Out);
        cuMemPoolTrimTo(Uses(Pool), ZERO);
        cuMemAllocFromPoolAsync(Makes(Memory(Space::Pooled)), Size, Uses(Pool), STREAM);
    }
    Move {
        cuMemsetD8_v2(TO_DEVICE, BYTE, Count(1));
        cuMemsetD16_v2(TO_DEVICE, HALF, Count(2));
        cuMemsetD32_v2(TO_DEVICE, WORD, Count(4));
        cuMemsetD2D8_v2(TO_DEVICE, Pitch, BYTE, Count(1), Rows);
        cuMemsetD8Async(TO_DEVICE, BYTE, Count(1), STREAM);
        cuMemsetD8Async_ptsz(TO_DEVICE, BYTE, Count(1), STREAM);
        cuMemsetD16Async(TO_DEVICE, HALF, Count(2), STREAM);
        cuMemsetD32Async(TO_DEVICE, WORD, Count(4), STREAM);
        cuMemsetD2D32Async(TO_DEVICE, Pitch, WORD, Count(4), Rows, STREAM);
        cuMemcpy(TO_ANY, FROM_ANY, Count(1));
        cuMemcpyHtoD_v2(TO_DEVICE, FROM_HOST, Count(1));
        cuMemcpyDtoH_v2(TO_HOST, FROM_DEVICE, Count(1));
        cuMemcpyDtoH_v2_ptds(TO_HOST, FROM_DEVICE, Count(1));
        cuMemcpyDtoD_v2(TO_DEVICE, FROM_DEVICE, Count(1));
        cuMemcpy2D_v2(TO_ANY, FROM_ANY, Pitch, Count(1), Rows);
        cuMemcpyPeer(TO_DEVICE, Uses(Context), FROM_DEVICE, Uses(Context), Count(1));
        cuMemcpyPeerAsync(TO_DEVICE, Uses(Context), FROM_DEVICE, Uses(Context), Count(1), STREAM);
        cuMemcpyAsync(TO_ANY, FROM_ANY, Count(1), STREAM);
        cuMemcpyHtoDAsync_v2(TO_DEVICE, FROM_HOST, Count(1), STREAM);
        cuMemcpyDtoHAsync_v2(TO_HOST, FROM_DEVICE, Count(1), STREAM);
        cuMemcpyDtoDAsync_v2(TO_DEVICE, FROM_DEVICE, Count(1), STREAM);
        cuMemcpy2DAsync_v2(TO_ANY, FROM_ANY, Pitch, Count(1), Rows, STREAM);
    }
    Code {
        cuModuleLoadData(Makes(Module), PTX);
        cuModuleUnload(Ends(Module));
        cuModuleGetFunction(Makes(Function), Uses(Module), ENTRY);

        cuLibraryLoadData(Makes(Library), PTX, ZERO, ZERO, ZERO, ZERO, ZERO, ZERO);
        cuLibraryUnload(Ends(Library));
        cuLibraryGetKernel(Makes(Kernel), Uses(Library), ENTRY);
        cuKernelGetFunction(Makes(Function), Uses(Kernel));
        cuFuncGetAttribute(Out, Number(&[0, 1, 2, 3, 8, 9], &[99]), Uses(Function));
        cuFuncSetAttribute(Uses(Function), Number(&[8], &[0, 99]), Number(&[1024, 65_536], &[-1, 300_000]));
    }
    Launch {
        cuLaunchKernel(Launchable, ONE, GRID, ONE, BLOCK, BLOCK, ONE, SHARED, STREAM, ZERO, ZERO);
    }
    Capture {
        cuStreamBeginCapture_v2(STREAM, Number(MODE.0, MODE.1));
        cuStreamEndCapture(STREAM, Makes(Graph));
        cuStreamIsCapturing(STREAM, Out);
        cuStreamGetCaptureInfo_v2(STREAM, Out, Unseen, ZERO, ZERO, ZERO);
        cuThreadExchangeStreamCaptureMode(Swapped(MODE.0, MODE.1));
        cuGraphGetNodes(Uses(Graph), ZERO, Out);
        cuGraphInstantiateWithFlags(Makes(Executable), Uses(Graph), ZERO);
        cuGraphLaunch(Uses(Executable), STREAM);
        cuGraphUpload(Uses(Executable), STREAM);
        cuGraphDestroy(Ends(Graph));
        cuGraphExecDestroy(Ends(Executable));
    }
}
