/* Prints how the runtime API, and the corners of the driver API that `conform` leaves out, behave.
   rules-12.txt and rules-13.txt hold what a real GPU printed. Each case has a process of its own,
   and needs one device. To record: cc rules.c -lcuda -lcudart -ldl && ./a.out */
#define _GNU_SOURCE
#include <dlfcn.h>

#include "rules.h"

static const Dim3 one = {1, 1, 1};
static P stream, event, memory, pinned, pool, kernel, out;
static char host[4096] __attribute__((aligned(4096)));
static size_t size;
static unsigned flags;
static int number;

static P current(void) {
    P context = NULL;
    cuCtxGetCurrent(&context);
    return context;
}

static int active(void) {
    int on = 0;
    cuDevicePrimaryCtxGetState(0, &flags, &on);
    return on;
}

static int retains(void) {
    int count = 0;
    while (count < 9 && cuDevicePrimaryCtxRelease_v2(0) == 0) count++;
    return count;
}

static P made(int (*create)(P *)) {
    P handle;
    MUST(create(&handle));
    return handle;
}

static void nap(P microseconds) { usleep((uintptr_t)microseconds); }

static void set_up(void) {
    P library;
    stream = made(cudaStreamCreate), event = made(cudaEventCreate);
    MUST(cudaMalloc(&memory, 4096));
    MUST(cudaMallocHost(&pinned, 256));
    MUST(cudaDeviceGetDefaultMemPool(&pool, 0));
    MUST(cuLibraryLoadData(&library, NOP_PTX, NULL, NULL, 0, NULL, NULL, 0));
    MUST(cuLibraryGetKernel(&kernel, library, "nop"));
}

/* Makes a call with no context current, and shows whether the runtime bound one. */
#define BINDS(call) do { \
    while (current()) cuCtxPopCurrent_v2(NULL); \
    int status = (call); \
    printf("  %s: %d, %s\n", #call, status, current() ? "binds" : "leaves alone"); } while (0)

static void calls_that_bind(void) {
    PointerAttributes attributes;
    P graph, executable, spare;
    float time;
    set_up();
    BINDS(cudaGetDevice(&number));
    BINDS(cudaGetDeviceProperties(host, 0));
    BINDS(cudaDeviceGetAttribute(&number, 1, 0));
    BINDS(cudaDeviceGetPCIBusId(host, 20, 0));
    BINDS(cudaDeviceCanAccessPeer(&number, 0, 0));
    BINDS(cudaGetDeviceFlags(&flags));
    BINDS(cudaInitDevice(0, 0, 0));
    BINDS(cudaSetDeviceFlags(0));
    BINDS(cudaDeviceGetStreamPriorityRange(&number, &number));
    BINDS(cudaDeviceGetLimit(&size, 0));
    BINDS(cudaDeviceSynchronize());
    BINDS(cudaDeviceGetDefaultMemPool(&out, 0));
    BINDS(cudaMemPoolGetAttribute(pool, 4, &size));
    BINDS(cudaMemPoolTrimTo(pool, 0));
    BINDS(cudaMemGetInfo(&size, &size));
    BINDS(cudaStreamCreate(&spare));
    BINDS(cudaStreamDestroy(spare));
    BINDS(cudaStreamQuery(stream));
    BINDS(cudaStreamQuery(NULL));
    BINDS(cudaStreamSynchronize(stream));
    BINDS(cudaStreamSynchronize(NULL));
    BINDS(cudaStreamGetFlags(stream, &flags));
    BINDS(cudaStreamGetPriority(stream, &number));
    BINDS(cudaStreamIsCapturing(stream, &number));
    BINDS(cudaEventCreate(&spare));
    BINDS(cudaEventDestroy(spare));
    BINDS(cudaEventRecord(event, stream));
    BINDS(cudaEventRecord(event, NULL));
    BINDS(cudaStreamWaitEvent(stream, event, 0));
    BINDS(cudaEventSynchronize(event));
    BINDS(cudaEventQuery(event));
    BINDS(cudaEventElapsedTime(&time, event, event));
    BINDS(cudaMalloc(&spare, 8));
    BINDS(cudaFree(spare));
    BINDS(cudaMallocHost(&spare, 8));
    BINDS(cudaFreeHost(spare));
    BINDS(cudaMallocAsync(&spare, 8, stream));
    BINDS(cudaFreeAsync(spare, stream));
    BINDS(cudaHostRegister(host, sizeof host, 0));
    BINDS(cudaHostUnregister(host));
    BINDS(cudaPointerGetAttributes(&attributes, memory));
    BINDS(cudaMemsetAsync(memory, 0, 8, stream));
    BINDS(cudaMemcpyAsync(pinned, memory, 8, TO_HOST, stream));
    BINDS(cudaMemcpy(host, memory, 8, TO_HOST));
    BINDS(cudaMemcpyPeer(memory, 0, (char *)memory + 8, 0, 8));
    BINDS(cudaLaunchHostFunc(stream, nap, NULL));
    BINDS(cudaLaunchKernel(kernel, one, one, NULL, 0, stream));
    number = 0;
    BINDS(cudaThreadExchangeStreamCaptureMode(&number));
    BINDS(cudaStreamBeginCapture(stream, 0));
    MUST(cudaMemsetAsync(memory, 0, 8, stream));
    BINDS(cudaStreamEndCapture(stream, &graph));
    BINDS(cudaGraphInstantiate(&executable, graph, 0));
    BINDS(cudaGraphLaunch(executable, stream));
    BINDS(cudaGraphExecDestroy(executable));
    BINDS(cudaGraphDestroy(graph));
}

static void calls_that_start_nothing(void) {
    PointerAttributes attributes;
    READ(cudaGetLastError(), cuCtxGetCurrent(&out));
    READ(cudaDriverGetVersion(&number), cuCtxGetCurrent(&out));
    READ(cudaRuntimeGetVersion(&number), cuCtxGetCurrent(&out));
    READ(cudaGetDeviceCount(&number), cuCtxGetCurrent(&out));
    READ(cudaGetDeviceProperties(host, 0), active());
    READ(cudaDeviceReset(), active());
    READ(cudaPointerGetAttributes(&attributes, host), active());
    READ(cudaDeviceGetStreamPriorityRange(&number, &number), active());
}

static void one_retain(void) {
    MUST(cudaSetDevice(0));
    MUST(cudaSetDevice(0));
    MUST(cudaFree(NULL));
    TRY(retains());
    READ(cudaMalloc(&out, 8), active());
    TRY(retains());
}

static void retains_across_resets(void) {
    MUST(cudaSetDevice(0));
    MUST(cudaDeviceReset());
    MUST(cudaFree(NULL));
    MUST(cuDevicePrimaryCtxReset_v2(0));
    READ(cudaMalloc(&out, 8), active());
    TRY(retains());
    MUST(cudaSetDevice(0));
    MUST(cudaDeviceReset());
    TRY(retains());
}

static void under_a_primary_bound_by_the_driver(void) {
    MUST(cuInit(0));
    MUST(cuDevicePrimaryCtxRetain(&out, 0));
    MUST(cuCtxPushCurrent_v2(out));
    MUST(cudaMalloc(&memory, 8));
    TRY(retains());
}

static void under_a_private_context(void) {
    P context;
    MUST(cuInit(0));
    MUST(cuCtxCreate_v2(&context, 0, 0));
    READ(cudaStreamCreate(&stream), (cuStreamGetCtx(stream, &out), out == context));
    READ(cudaDeviceReset(), current() == context);
    TRY(cuCtxSynchronize());
    TRY(active());
}

static void last_error(void) {
    set_up();
    MUST(cudaLaunchHostFunc(stream, nap, (P)300000));
    TRY(cudaStreamQuery(stream));
    TRY(cudaGetLastError());
    TRY(cuMemAlloc_v2(&out, 0));
    TRY(cudaGetLastError());
    TRY(cudaSetDevice(-1));
    TRY(cudaFree(host));
    TRY(cudaGetLastError());
    printf("  %s %s %s\n", cudaGetErrorName(2), cudaGetErrorName(906), cudaGetErrorName(12345));
}

static void runtime_arguments(void) {
    set_up();
    READ((out = host, cudaMalloc(&out, 0)), out);
    READ((out = host, cudaMallocHost(&out, 0)), out);
    READ((out = host, cudaMallocManaged(&out, 0, 1)), out);
    READ(cudaMallocPitch(&out, &size, 100, 3), size);
    READ(cuMemAllocPitch_v2(&out, &size, 513, 3, 4), size);
    TRY(cuMemAllocPitch_v2(&out, &size, 513, 3, 3));
    TRY(cudaMalloc(NULL, 8));
    TRY(cudaFreeHost(NULL));
    TRY(cudaFreeHost(memory));
    TRY(cudaMemcpy(NULL, NULL, 0, TO_HOST));
    TRY(cudaMemset(NULL, 0, 0));
    TRY(cudaMemcpy(memory, host, 8, 7));
    TRY(cudaMemcpy(host, host + 8, 8, 0));
    TRY(cudaMemcpy(host, host + 8, 8, INFERRED));
    TRY(cudaMemcpy(host, host + 8, 8, TO_DEVICE));
    TRY(cudaMemcpy(host, host + 8, 8, TO_HOST));
    TRY(cudaMemcpy(memory, host, 8, ON_DEVICE));
    TRY(cudaMemcpy(memory, pinned, 8, ON_DEVICE));
    TRY(cudaMemcpy(memory, (char *)memory + 8, 8, TO_DEVICE));
    TRY(cudaMemcpy2D(memory, 4, host, 8, 8, 2, TO_DEVICE));
    TRY(cudaMemcpy2D(memory, 4096, host, 8, 8, 2, TO_DEVICE));
    TRY(cudaStreamDestroy(NULL));
    TRY(cudaStreamCreateWithFlags(&out, 8));
    TRY(cudaEventDestroy(NULL));
    TRY(cudaDeviceGetAttribute(&number, 1, 99));
    TRY(cudaDeviceGetAttribute(&number, 9999, 0));
    TRY(cudaGetDeviceProperties(host, 99));
    TRY(cudaDeviceEnablePeerAccess(0, 0));
    TRY(cudaDeviceEnablePeerAccess(99, 0));
    TRY(cudaLaunchKernel(NULL, one, one, NULL, 0, NULL));
    TRY(cudaLaunchKernel(kernel, (Dim3){0}, one, NULL, 0, NULL));
    TRY(cudaLaunchKernel(kernel, one, (Dim3){.x = 2048, 1, 1}, NULL, 0, NULL));
    READ(cudaGetDeviceFlags(&flags), flags);
    READ(cudaSetDeviceFlags(4), (cudaGetDeviceFlags(&flags), flags));
}

static void show_pointer(const char *label, char *pointer) {
    PointerAttributes seen;
    MUST(cudaPointerGetAttributes(&seen, pointer));
    printf("  %s: type %d, device %d, device pointer %d, host pointer %d\n   ", label, seen.type, seen.device,
           seen.device_pointer == pointer, seen.host_pointer == pointer);
    int wanted[] = {2, 3, 4, 8, 9, 11, 12, 13};
    for (int index = 0; index < 8; index++) {
        uint64_t alone = 0, together = 7;
        P slot = &together;
        int status = cuPointerGetAttribute(&alone, wanted[index], pointer);
        MUST(cuPointerGetAttributes(1, &wanted[index], &slot, pointer));
        int is_address = wanted[index] == 3 || wanted[index] == 4 || wanted[index] == 11;
        if (is_address && alone > 7) alone -= (uintptr_t)pointer - 100;
        if (is_address && together > 7) together -= (uintptr_t)pointer - 100;
        printf(" %d=%d/%d/%d", wanted[index], status, (int)alone, (int)together);
    }
    printf("\n");
}

static void pointers(void) {
    set_up();
    show_pointer("pageable", host + 8);
    show_pointer("device", (char *)memory + 8);
    show_pointer("pinned", (char *)pinned + 8);
    MUST(cudaMallocManaged(&out, 4096, 1));
    show_pointer("managed", (char *)out + 8);
    MUST(cudaMallocAsync(&out, 512, stream));
    show_pointer("pooled", (char *)out + 8);
}

static void look_up(const char *name, int version, int per_thread, const char *expected) {
    P found = host;
    int detail = -1, status = cuGetProcAddress_v2(name, &found, version, per_thread * 2, &detail);
    P exported = dlsym(dlopen("libcuda.so.1", RTLD_NOW), expected);
    printf("  '%s' at %d: %d, detail %d, %s\n", name, version, status, detail,
           !found ? "null" : found == exported ? expected : found == host ? "untouched" : "another");
}

static void entry_points(void) {
    const char *name = "";
    look_up("cuCtxCreate", 3020, 0, "cuCtxCreate_v2");
    look_up("cuCtxCreate", 12000, 0, "cuCtxCreate_v3");
    look_up("cuCtxCreate", 13000, 0, "cuCtxCreate_v4");
    look_up("cuCtxCreate_v2", 13000, 0, "cuCtxCreate_v2");
    look_up("cuMemcpyHtoD", 12000, 1, "cuMemcpyHtoD_v2_ptds");
    look_up("cuStreamQuery", 12000, 1, "cuStreamQuery_ptsz");
    look_up("cuStreamQuery", 12000, 0, "cuStreamQuery");
    look_up("cuInit", 12000, 1, "cuInit");
    look_up("cuMemAllocAsync", 10000, 0, "cuMemAllocAsync");
    look_up("cuNothing", 12000, 0, "cuInit");
    look_up("", 12000, 0, "cuInit");
    READ(cuGetErrorName(12345, &name), name);
}

static void settings(void) {
    P module, function;
    MUST(cudaSetDevice(0));
    READ(cuCtxSetLimit(0, 4096), (cuCtxGetLimit(&size, 0), size));
    TRY(cuCtxGetLimit(&size, 99));
    READ(cuCtxSetCacheConfig(2), (cuCtxGetCacheConfig(&number), number));
    READ(cuCtxGetApiVersion(NULL, &flags), flags);
    MUST(cuModuleLoadData(&module, NOP_PTX));
    MUST(cuModuleGetFunction(&function, module, "nop"));
    TRY(cuModuleGetFunction(&out, module, "absent"));
    READ(cuModuleGetGlobal_v2(&out, &size, module, "word"), size);
    READ(cuFuncGetAttribute(&number, 0, function), number);
    READ(cuFuncGetAttribute(&number, 8, function), number);
    READ(cuFuncSetAttribute(function, 8, 100000), (cuFuncGetAttribute(&number, 8, function), number));
    TRY(cuFuncSetAttribute(function, 0, 32));
    TRY(cuFuncGetAttribute(&number, 99, function));
    READ(cuOccupancyMaxActiveBlocksPerMultiprocessor(&number, function, 32, 0), number);
    READ(cuOccupancyMaxActiveBlocksPerMultiprocessor(&number, function, 200, 0), number);
    READ(cuOccupancyMaxActiveBlocksPerMultiprocessor(&number, function, 32, 40000), number);
    READ(cuOccupancyMaxPotentialBlockSize((int *)&flags, &number, function, NULL, 0, 0), number);
}

static void call_from_host_function(P context) {
    READ(cuCtxGetCurrent(&out), out != NULL);
    TRY(cuStreamQuery(stream));
    TRY(cuEventQuery(event));
    TRY(cuCtxPushCurrent_v2(context));
    TRY(cuMemAlloc_v2(&out, 8));
    TRY(cudaGetDevice(&number));
}

static void calls_in_a_host_function(void) {
    set_up();
    alarm(10);
    MUST(cudaLaunchHostFunc(made(cudaStreamCreate), call_from_host_function, current()));
    MUST(cudaDeviceSynchronize());
}

static _Atomic int destroyed;
static void note_destroyed(P data) { destroyed++; }

static void graph_in_the_making(void) {
    P early = NULL;
    set_up();
    MUST(cudaStreamBeginCapture(stream, 0));
    READ(cuStreamGetCaptureInfo_v2(stream, &number, NULL, &early, NULL, NULL), number);
    MUST(cudaMemsetAsync(memory, 0, 8, stream));
    READ(cudaStreamEndCapture(stream, &out), out == early);

    P object, executable;
    TRY(cuUserObjectCreate(&object, NULL, note_destroyed, 1, 0));
    TRY(cuUserObjectCreate(&object, NULL, note_destroyed, 1, 1));
    TRY(cuGraphRetainUserObject(out, object, 1, 1));
    MUST(cudaGraphInstantiate(&executable, out, 0));
    READ(cudaGraphDestroy(out), (usleep(100000), destroyed));
    MUST(cudaGraphExecDestroy(executable));
    for (int tries = 0; tries < 500 && !destroyed; tries++) usleep(10000);
    TRY(destroyed);
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    CASE(calls_that_bind);
    CASE(calls_that_start_nothing);
    CASE(one_retain);
    CASE(retains_across_resets);
    CASE(under_a_primary_bound_by_the_driver);
    CASE(under_a_private_context);
    CASE(last_error);
    CASE(runtime_arguments);
    CASE(pointers);
    CASE(entry_points);
    CASE(settings);
    CASE(calls_in_a_host_function);
    CASE(graph_in_the_making);
}
