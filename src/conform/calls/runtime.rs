//! The calls of libcudart, with the signatures of release 13.

use super::*;

/// What the worker registers as nvcc's code would, and what `cudaLibraryLoadData` loads.
pub(in crate::conform) const KERNELS_PTX: &[u8] = b".version 7.0
.target sm_75
.address_size 64
.visible .global .align 4 .b8 variable[256];
.visible .entry idle() { ret; }
.visible .entry bounded() .maxntid 128, 1, 1 { ret; }
.visible .entry exact() .reqntid 8, 8, 1 { ret; }
.visible .entry tiled() {
  .shared .align 4 .b8 tile[32768];
  .reg .b32 %r;
  mov.u32 %r, %tid.x;
  st.volatile.shared.u32 [tile], %r;
  ret;
}
.visible .entry traps() { trap; }
\0";
/// The kernels that do no harm.
pub(in crate::conform) const KERNELS: &[&CStr] = &[c"idle", c"bounded", c"exact", c"tiled"];
/// The kernel that fails, and so leaves a sticky error.
pub(in crate::conform) const TRAP: &CStr = c"traps";
pub(in crate::conform) const VARIABLE: &CStr = c"variable";

/// No entry names a device but the first. The usual ones leave it visible.
const VISIBLE: Param = Text(
    &[
        c"0", c"0,", c"0,99", c" 0", c"0 ", c"+0", c"-0", c"00", c"0x", c"0,-1,0", c"0,,0",
        c"0,junk",
    ],
    &[
        c"",
        c" ",
        c",0",
        c"-1",
        c"99",
        c"99,0",
        c"0,0",
        c"0, 0",
        c"junk",
        c"GPU-",
        c"GPU-junk",
    ],
);
const ATTRIBUTE: Param = Number(&[1, 2, 4, 5, 8, 10, 14, 19, 41, 83, 115], &[0, 999]);
const PROPERTIES: Param = Fields(&[(296, 8), (304, 4), (308, 4), (320, 4)]);
const POINTER_ATTRIBUTES: Param = Fields(&[(0, 4), (4, 4), (8, 8), (16, 8)]);
/// Not the count of registers or the architecture, which are the compiler's choice.
const FUNCTION_ATTRIBUTES: Param = Fields(&[
    (0, 8),
    (8, 8),
    (16, 8),
    (24, 4),
    (32, 4),
    (40, 4),
    (44, 4),
    (48, 4),
]);
const EVENT_FLAGS: Param = Number(&[0], &[2, 8]);
const LOCATION: Param = Number(&[1, 1, 2], &[0, 99]);
const RANGE: Param = Number(&[BUFFER as i64, 64], &[0, 1 << 30]);
const POOL: Param = Uses(Pool);
const CACHE_PREFERENCE: Param = Number(&[0, 1, 3], &[4]);
const OFFSET: Param = Number(&[0, 0, 64], &[BUFFER as i64, 4096]);
const GRID: Param = Number(&[1, 2, 2, 16, 48, 300, 65_535], &[0, 65_536]);
const THREADS: Param = Number(&[1, 32, 200, 1024], &[0, -1, 2048]);
const GRAPH_FLAGS: Param = Number(&[0, 0, 0, 1, 8], &[2, 5, 16]);
const HOST_FUNCTION: Param = Implied(Constant::HostFunction);

calls! {
    Placed {
        // The program starts in a process that has not called CUDA.
        fresh_process();
        visible_devices(VISIBLE);
        cudaLaunchHostFunc like cuLaunchHostFunc(STREAM, HOST_FUNCTION, TICKET);
        cudaStreamAddCallback like cuStreamAddCallback(STREAM, Implied(Constant::Callback), TICKET, NO_FLAGS);
    }
    LastError {
        cudaGetLastError();
        cudaPeekAtLastError();
    }
    Device {
        cudaDriverGetVersion(Unseen);
        cudaRuntimeGetVersion(Unseen);
        cudaGetDeviceCount(Out);
        cudaGetDeviceFlags like cuCtxGetFlags(Out);
        cudaGetDeviceProperties(PROPERTIES, DEVICE);
        cudaDeviceGetAttribute(Out, ATTRIBUTE, DEVICE);
        cudaDeviceGetPCIBusId(Fields(&[]), Number(&[13, 32], &[0, 5, 12]), DEVICE);
        cudaDeviceGetByPCIBusId(Out, Text(&[c"7f7f:fe:1f.0"], &[c"junk", c""]));
        cudaDeviceCanAccessPeer(Out, DEVICE, DEVICE);
        cudaDeviceEnablePeerAccess(DEVICE, NO_FLAGS);
        cudaDeviceDisablePeerAccess(DEVICE);
        cudaDeviceGetLimit(Out, Number(&[0, 1, 2, 4, 5], &[3, 99]));
        cudaDeviceGetCacheConfig(Out);
        cudaDeviceGetStreamPriorityRange(Out, Out);
        cudaMemGetInfo(Unseen, Unseen);
        cudaProfilerStart();
        cudaProfilerStop();
        cudaGetDriverEntryPointByVersion(
            Text(&[c"cuMemAlloc", c"cuMemAllocAsync"], &[c"cuNothing", c""]),
            Unseen, Number(&[11_000, 12_000], &[99_000]), Number(&[0, 1, 2], &[4]), Out
        );
    }
    Stack {
        cudaSetDevice(DEVICE);
        cudaGetDevice(Out);
    }
    Process {
        cudaDeviceReset like cuDevicePrimaryCtxReset_v2();
        cudaInitDevice(DEVICE, CONTEXT_FLAGS, Number(&[0, 1], &[2]));
        cudaSetDeviceFlags(CONTEXT_FLAGS);
        cudaDeviceSetLimit(Number(&[0], &[3, 99]), Number(&[1024, 1030, 2000], &[]));
        cudaDeviceSetCacheConfig(CACHE_PREFERENCE);
    }
    Stream {
        cudaStreamCreate like cuStreamCreate(Makes(Stream));
        cudaStreamCreateWithFlags like cuStreamCreate(Makes(Stream), STREAM_FLAGS);
        cudaStreamCreateWithPriority like cuStreamCreate(Makes(Stream), STREAM_FLAGS, Number(&[0, -1, -5, -99, 7], &[]));
        cudaStreamDestroy like cuStreamDestroy_v2(Ends(Stream));
        cudaStreamGetFlags(STREAM, Out);
        cudaStreamGetPriority(STREAM, Out);
        cudaStreamGetDevice(STREAM, Out);
        cudaStreamGetId(STREAM, Unseen);
    }
    Event {
        cudaEventCreate like cuEventCreate(Makes(Event));
        cudaEventCreateWithFlags like cuEventCreate(Makes(Event), Number(&[0, 1, 2, 2, 3], &[4, 8, 64]));
        cudaEventDestroy(Ends(Event));
        cudaEventRecord like cuEventRecord(EVENT, STREAM);
        cudaEventRecord_ptsz(EVENT, STREAM);
        cudaEventRecordWithFlags(EVENT, STREAM, EVENT_FLAGS);
        cudaStreamWaitEvent like cuStreamWaitEvent(STREAM, EVENT, EVENT_FLAGS);
        cudaEventElapsedTime like cuEventElapsedTime(Unseen, EVENT, EVENT);
    }
    Wait {
        cudaDeviceSynchronize like cuCtxSynchronize();
        cudaStreamSynchronize like cuStreamSynchronize(STREAM);
        cudaStreamSynchronize_ptsz like cuStreamSynchronize_ptsz(STREAM);
        cudaStreamQuery like cuStreamQuery(STREAM);
        cudaEventSynchronize like cuEventSynchronize(EVENT);
        cudaEventQuery like cuEventQuery(EVENT);
    }
    Allocation {
        cudaMalloc like cuMemAlloc_v2(Makes(Memory(Space::Device)), Size);
        cudaMallocPitch(Makes(Memory(Space::Device)), Out, Size, Number(&[1], &[0]));
        cudaMallocManaged like cuMemAllocManaged(Makes(Memory(Space::Managed)), Size, Number(&[1, 1, 2], &[0, 4]));
        cudaMallocHost like cuMemAllocHost_v2(Makes(Memory(Space::Pinned)), Size);
        cudaHostAlloc(Makes(Memory(Space::Pinned)), Size, Number(&[0, 1, 2, 3], &[64]));
        cudaMallocAsync like cuMemAllocAsync(Makes(Memory(Space::Pooled)), Size, STREAM);
        cudaFree(Frees(Space::Device));
        cudaFreeHost(Frees(Space::Pinned));
        cudaFreeAsync like cuMemFreeAsync(Frees(Space::Pooled), STREAM);
        cudaHostRegister like cuMemHostRegister_v2(About, Number(&[BUFFER as i64], &[0]), Number(&[0, 1, 2], &[64]));
        cudaHostUnregister like cuMemHostUnregister(About);
    }
    Pointer {
        cudaPointerGetAttributes(POINTER_ATTRIBUTES, About);
        cudaHostGetDevicePointer(Out, About, NO_FLAGS);
        cudaHostGetFlags like cuMemHostGetFlags(Out, About);
        cudaGetSymbolAddress(Unseen, Uses(Variable));
        cudaGetSymbolSize(Out, Uses(Variable));
    }
    Managed {
        cudaMemAdvise(About, RANGE, Number(&[1, 2, 3, 4, 5, 6], &[0, 7]), LOCATION, DEVICE);
        cudaMemPrefetchAsync(About, RANGE, LOCATION, DEVICE, NO_FLAGS, STREAM);
        // Other flags crash the driver.
        cudaStreamAttachMemAsync(STREAM, About, Number(&[0, BUFFER as i64], &[64]), Number(&[1, 2, 4], &[]));
    }
    Pool {
        cudaDeviceGetDefaultMemPool(Makes(Pool), DEVICE);
        cudaDeviceGetMemPool(Out, DEVICE);
        cudaDeviceSetMemPool(DEVICE, POOL);
        // The types of handle that it can be exported as, and its device.
        cudaMemPoolCreate(Makes(Pool), Number(&[0, 0, 1], &[2, 64]), DEVICE);
        cudaMemPoolDestroy(Ends(Pool));
        cudaMemPoolGetAttribute(POOL, Number(&[1, 2, 3, 4, 5, 6, 7, 8], &[0, 99]), Out);
        cudaMemPoolSetAttribute(POOL, Number(&[1, 2, 3, 4, 6, 8], &[0, 5, 7, 99]), Swapped(&[0, 0, 1], &[1 << 30]));
        cudaMemPoolTrimTo(POOL, Number(&[0, 0, 1, 1 << 30], &[]));
        cudaMemPoolGetAccess(Out, POOL, LOCATION, DEVICE);
        cudaMemPoolSetAccess(POOL, Number(&[1], &[0, 99]), DEVICE, Number(&[3], &[0, 1, 2]));
        cudaMallocFromPoolAsync(Makes(Memory(Space::Pooled)), Size, POOL, STREAM);
    }
    Move {
        cudaMemset like cuMemsetD8_v2(TO_DEVICE, BYTE, Count(1));
        cudaMemset2D(TO_DEVICE, Pitch, BYTE, Count(1), Rows);
        cudaMemsetAsync like cuMemsetD8Async(TO_DEVICE, BYTE, Count(1), STREAM);
        cudaMemsetAsync_ptsz(TO_DEVICE, BYTE, Count(1), STREAM);
        cudaMemset2DAsync(TO_DEVICE, Pitch, BYTE, Count(1), Rows, STREAM);
        cudaMemcpy like cuMemcpy(TO_ANY, FROM_ANY, Count(1), Direction);
        cudaMemcpy_ptds like cuMemcpyDtoH_v2_ptds(TO_ANY, FROM_ANY, Count(1), Direction);
        cudaMemcpyAsync like cuMemcpyAsync(TO_ANY, FROM_ANY, Count(1), Direction, STREAM);
        cudaMemcpyAsync_ptsz like cuMemcpyAsync(TO_ANY, FROM_ANY, Count(1), Direction, STREAM);
        cudaMemcpy2D like cuMemcpy2D_v2(TO_ANY, FROM_ANY, Pitch, Count(1), Rows, Direction);
        cudaMemcpy2DAsync like cuMemcpy2DAsync_v2(TO_ANY, FROM_ANY, Pitch, Count(1), Rows, Direction, STREAM);
        cudaMemcpyPeer like cuMemcpyPeer(TO_DEVICE, DEVICE, FROM_DEVICE, DEVICE, Count(1));
        cudaMemcpyPeerAsync like cuMemcpyPeerAsync(TO_DEVICE, DEVICE, FROM_DEVICE, DEVICE, Count(1), STREAM);
        cudaMemcpyToSymbol(Writes(Side::Symbol), FROM_ANY, Count(1), OFFSET, Direction);
        cudaMemcpyToSymbolAsync(Writes(Side::Symbol), FROM_ANY, Count(1), OFFSET, Direction, STREAM);
        cudaMemcpyFromSymbol(TO_ANY, Reads(Side::Symbol), Count(1), OFFSET, Direction);
        cudaMemcpyFromSymbolAsync(TO_ANY, Reads(Side::Symbol), Count(1), OFFSET, Direction, STREAM);
    }
    Code {
        cudaLibraryLoadData like cuLibraryLoadData(
            Makes(Library), Implied(Constant::Bytes(KERNELS_PTX)), ZERO, ZERO, ZERO, ZERO, ZERO, ZERO
        );
        cudaLibraryUnload like cuLibraryUnload(Ends(Library));
        cudaLibraryGetKernel like cuLibraryGetKernel(Makes(Kernel), Uses(Library), Text(KERNELS, &[c"absent"]));
        cudaGetKernel(Unseen, Uses(RegisteredKernel));
        cudaGetFuncBySymbol(Unseen, Uses(RegisteredKernel));
        cudaFuncGetAttributes(FUNCTION_ATTRIBUTES, Launchable);
        cudaFuncSetAttribute(Launchable, Number(&[8, 8, 9], &[0, 99]), Number(&[100, 1024, 65_536], &[-1, 300_000]));
        cudaFuncSetCacheConfig(Launchable, Number(&[0], &[4]));
        cudaOccupancyMaxActiveBlocksPerMultiprocessor(Out, Launchable, THREADS, SHARED);
        cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(Out, Launchable, THREADS, SHARED, Number(&[0, 1], &[8]));
    }
    Launch {
        // The grid's height, and the block's width and height.
        cudaLaunchKernel like cuLaunchKernel(Launchable, GRID, BLOCK, BLOCK, SHARED, STREAM);
        cudaLaunchKernel_ptsz(Launchable, GRID, BLOCK, BLOCK, SHARED, STREAM);
        cudaLaunchCooperativeKernel(Launchable, GRID, BLOCK, BLOCK, SHARED, STREAM);
        // Then the cluster's height, or 0 for none, and whether the launch is cooperative.
        cudaLaunchKernelExC(Launchable, GRID, BLOCK, BLOCK, SHARED, STREAM, Number(&[0, 0, 1, 2, 8], &[3, 16]), Number(&[0, 0, 0, 1], &[]));
    }
    Capture {
        cudaStreamBeginCapture like cuStreamBeginCapture_v2(STREAM, Number(MODE.0, MODE.1));
        cudaStreamEndCapture like cuStreamEndCapture(STREAM, Makes(Graph));
        cudaStreamIsCapturing like cuStreamIsCapturing(STREAM, Out);
        cudaStreamGetCaptureInfo(STREAM, Out, Unseen, ZERO, ZERO, ZERO, ZERO);
        cudaThreadExchangeStreamCaptureMode(Swapped(MODE.0, MODE.1));
        cudaGraphGetNodes like cuGraphGetNodes(Uses(Graph), ZERO, Out);
        cudaGraphInstantiate like cuGraphInstantiateWithFlags(Makes(Executable), Uses(Graph), GRAPH_FLAGS);
        cudaGraphInstantiateWithFlags like cuGraphInstantiateWithFlags(Makes(Executable), Uses(Graph), GRAPH_FLAGS);
        cudaGraphLaunch like cuGraphLaunch(Uses(Executable), STREAM);
        cudaGraphUpload(Uses(Executable), STREAM);
        cudaGraphDestroy(Ends(Graph));
        cudaGraphExecDestroy(Ends(Executable));
    }
}
