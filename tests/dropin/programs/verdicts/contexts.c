/* Contexts of the driver API, on one GPU. */
#define PROGRAMS_CALL_SET_UP
#include "programs.h"

static P new_context(void) {
    P context;
    MUST(cuInit(0) || cuCtxCreate_v2(&context, 0, 0));
    return context;
}

static P current(void) {
    P context;
    MUST(cuCtxGetCurrent(&context));
    return context;
}

/* Some work in whichever context is current. */
static void fill_and_check(P stream) {
    int words[16];
    P memory;
    MUST(cuMemAlloc_v2(&memory, sizeof words) || cuMemsetD32Async(memory, 5, 16, stream) || cuStreamSynchronize(stream));
    MUST(cuMemcpyDtoH_v2(words, memory, sizeof words) || cuMemFree_v2(memory));
    VERIFY(all_are(words, 16, 5));
}

static P allocate(P context) {
    P memory;
    if (fixed) MUST(cuCtxSetCurrent(context));
    int status = cuMemAlloc_v2(&memory, 4); /* here of no_context */
    TRY(status);
    if (!status) MUST(cuMemFree_v2(memory));
    return NULL;
}

FIXABLE(no_context) {
    set_up();
    on_a_thread(allocate, current());
}

WRONG(nothing_worked) {
    P memory;
    MUST(cuInit(0));
    EXPECT(cuMemAlloc_v2(&memory, 8));
}

FIXABLE(work_after_the_last_pop) {
    P context = new_context(), memory;
    MUST(cuMemAlloc_v2(&memory, 64) || cuCtxPopCurrent_v2(NULL));
    if (fixed) MUST(cuCtxPushCurrent_v2(context));
    TRY(cuMemsetD8Async(memory, 1, 64, NULL)); /* here */
    if (!fixed) MUST(cuCtxPushCurrent_v2(context));
    fill_and_check(NULL);
    MUST(cuMemFree_v2(memory) || cuCtxDestroy_v2(context));
}

static P work_in_a_scope(P context) {
    MUST(cuCtxPushCurrent_v2(context));
    fill_and_check(NULL);
    if (fixed) MUST(cuCtxPopCurrent_v2(NULL));
    return NULL;
}

FIXABLE(push_without_pop) {
    set_up();
    on_a_thread(work_in_a_scope, current());
}

FIXABLE(primary_context_released_twice) {
    P context;
    MUST(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
    fill_and_check(NULL);
    MUST(cuCtxSetCurrent(NULL) || cuDevicePrimaryCtxRelease_v2(0));
    if (!fixed) cuDevicePrimaryCtxRelease_v2(0); /* here */
}

FIXABLE(stream_outlives_its_context) {
    P context = new_context(), stream;
    MUST(cuStreamCreate(&stream, 0));
    fill_and_check(stream);
    if (!fixed) MUST(cuCtxDestroy_v2(context));
    TRY(cuStreamDestroy_v2(stream)); /* here */
    if (fixed) MUST(cuCtxDestroy_v2(context));
}

FIXABLE(stream_kept_over_a_device_reset) {
    P stream = new_stream();
    fill_and_check(stream);
    MUST(cudaDeviceReset() || cudaFree(NULL));
    if (fixed) stream = new_stream();
    TRY(cudaStreamSynchronize(stream)); /* here */
    if (fixed) MUST(cudaStreamDestroy(stream));
}

FIXABLE(event_of_another_context) {
    set_up();
    P context = new_context(), own;
    MUST(cuEventCreate(&own, 0));
    fill_and_check(NULL);
    TRY(cuEventRecord(fixed ? own : event, NULL)); /* here */
    MUST(cuEventDestroy_v2(own) || cuCtxDestroy_v2(context));
}

static P load_fill(P *module) {
    P function;
    MUST(cuModuleLoad(module, ptx_file()) || cuModuleGetFunction(&function, *module, "fill"));
    if (getenv("KERNELS_COMPUTE_NOTHING")) values_are_real = 0;
    return function;
}

#define FILL_WITH(function, out) \
    cuLaunchKernel(function, N / 256, 1, 1, 256, 1, 1, 0, NULL, (P[]){&(P){out}, &(int){7}, &(int){N}}, NULL)

FIXABLE(function_cached_across_contexts) {
    set_up();
    P modules[2], cached = load_fill(&modules[0]), context = new_context(), own = load_fill(&modules[1]);
    int *memory = device_zeros();
    TRY(FILL_WITH(fixed ? own : cached, memory)); /* here */
    VERIFY(device_holds(memory, N, 7));
    MUST(cudaFree(memory) || cuModuleUnload(modules[1]) || cuCtxDestroy_v2(context) || cuModuleUnload(modules[0]));
}

FIXABLE(function_of_an_unloaded_module) {
    set_up();
    P module, function = load_fill(&module);
    if (!fixed) MUST(cuModuleUnload(module));
    TRY(FILL_WITH(function, a)); /* here */
    VERIFY(device_holds(a, N, 7));
    if (fixed) MUST(cuModuleUnload(module));
}

FIXABLE(default_streams_of_two_contexts) {
    set_up();
    MUST(cudaMemset(a, 1, BYTES));
    MUST(cudaMemcpyAsync(output, a, BYTES, TO_HOST, NULL)); /* first */
    MUST(cudaEventRecord(event, NULL));
    P context = new_context(), memory;
    MUST(cuMemAlloc_v2(&memory, BYTES));
    if (fixed) MUST(cuStreamWaitEvent(NULL, event, 0));
    MUST(cudaMemcpyAsync(memory, output, BYTES, TO_DEVICE, NULL)); /* second */
    VERIFY(device_holds(memory, N, ONES));
    MUST(cuMemFree_v2(memory) || cuCtxDestroy_v2(context));
}

FIXABLE(fork_after_counting_devices) {
    int count, status;
    P memory;
    if (!fixed) MUST(cudaGetDeviceCount(&count));
    pid_t child = fork();
    if (!child) exit(cudaMalloc(&memory, BYTES) || cudaFree(memory));
    EXPECT(waitpid(child, &status, 0) == child);
    TRY(status);
    set_up();
}

CORRECT(library_retains_the_runtimes_context) {
    P context;
    set_up();
    MUST(cuDevicePrimaryCtxRetain(&context, 0) || cuCtxPushCurrent_v2(context) || cuMemsetD32Async(a, 5, N, one));
    MUST(cuCtxPopCurrent_v2(NULL) || cuDevicePrimaryCtxRelease_v2(0));
    VERIFY(device_holds(a, N, 5));
}

static P fill_with_the_runtime(P unused) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one));
    return NULL;
}

CORRECT(runtime_binds_a_new_thread) {
    set_up();
    on_a_thread(fill_with_the_runtime, NULL);
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, one));
    VERIFY(device_holds(b, N, ONES));
}
