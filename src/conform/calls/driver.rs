//! The calls of libcuda, and the steps of the worker's own that go with them.
//!
//! A seed's programs depend on the order of this table.

use super::*;

const PTX: Param = Implied(Constant::Bytes(
    b".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry idle() { ret; }\n\0",
));
const ENTRY: Param = Implied(Constant::Bytes(b"idle\0"));
const LIMIT: Param = Number(&[0, 1, 2], &[99]);
const HALF: Param = Number(&[0x0102, 0xa0b0], &[]);
const WORD: Param = Number(&[0x0102_0304, 0x7060_5040], &[]);
const GRID: Param = Number(&[1, 2, 65_535], &[0, 65_536]);
const POINTER_ATTRIBUTE: Param = Number(&[1, 2, 3, 4, 6, 8, 9, 11, 12, 13, 17], &[0, 99]);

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
