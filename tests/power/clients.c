/* Public bugs as whole programs: `clients NAME buggy|fixed`. None looks at a call's status. */

#include "../dropin/programs/calls.h"

int cuMemAllocAsync(P *, size_t, P), cuMemFreeAsync(P, P), cuGreenCtxCreate(P *, P, int, unsigned);
int cuDeviceGetDevResource(int, P, int), cuDevSmResourceSplitByCount(P, unsigned *, P, P, unsigned, unsigned);
int cuDevResourceGenerateDesc(P *, P, unsigned), cuGreenCtxStreamCreate(P *, P, unsigned, int);
int cuStreamGetCtx_v2(P, P *, P *), cuCtxFromGreenCtx(P *, P), cuGreenCtxDestroy(P);
int cuStreamBeginCapture_v2(P, int), cuStreamEndCapture(P, P *), cuGraphDestroy(P);
int nvmlInit_v2(void), nvmlDeviceGetCount_v2(unsigned *), nvmlDeviceGetHandleByIndex_v2(unsigned, P *);
int nvmlDeviceGetUUID(P, char *, unsigned);

enum { BYTES = 256, NON_BLOCKING = 1 };
static int fixed;

static P open_device(int device) {
    P context;
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, device);
    cuCtxSetCurrent(context);
    return context;
}

static void use_some_memory(void) {
    P memory = NULL;
    cudaMalloc(&memory, BYTES);
    cudaMemset(memory, 0, BYTES);
    cudaFree(memory);
}

static int is_started(int device) {
    unsigned flags;
    int active;
    cuDevicePrimaryCtxGetState(device, &flags, &active);
    return active;
}

static void guard_goes_back_to_device_0(void) {
    int found;
    cudaGetDevice(&found);
    cudaSetDevice(1);
    use_some_memory();
    if (!fixed || is_started(found)) cudaSetDevice(found);
}

static void dropped_device_stays_current(void) {
    P first = open_device(0), buffer;
    cuMemAllocAsync(&buffer, BYTES, NULL);
    open_device(1);
    P other;
    cuMemAlloc_v2(&other, BYTES), cuMemFree_v2(other);
    cuDevicePrimaryCtxRelease_v2(1);
    if (fixed) cuCtxSetCurrent(first);
    cuMemFreeAsync(buffer, NULL);
}

static void capture_on_another_device(void) {
    const int of_data = 0, of_capture = fixed ? of_data : 1;
    P current_stream[2] = {NULL, NULL}, x, y, graph, executable;
    cudaSetDevice(of_data);
    cudaMalloc(&x, BYTES), cudaMalloc(&y, BYTES);

    cudaSetDevice(of_capture);
    cudaStreamCreateWithFlags(&current_stream[of_capture], NON_BLOCKING);
    P capturing = current_stream[of_capture];
    cudaStreamBeginCapture(capturing, 0);
    /* An operation runs on the current stream of its data's device. */
    cudaSetDevice(of_data);
    cudaMemcpyAsync(y, x, BYTES, ON_DEVICE, current_stream[of_data]);
    cudaSetDevice(of_capture);
    cudaStreamEndCapture(capturing, &graph);

    cudaGraphInstantiate(&executable, graph, 0);
    cudaGraphLaunch(executable, capturing);
    cudaStreamSynchronize(capturing);
    cudaGraphExecDestroy(executable), cudaGraphDestroy(graph), cudaStreamDestroy(capturing);
    cudaFree(x), cudaFree(y);
}

static int physical_count(void) {
    unsigned count;
    nvmlInit_v2();
    nvmlDeviceGetCount_v2(&count);
    return count;
}

static void probe_before_fork(void) {
    int count;
    if (fixed) count = physical_count(); else cudaGetDeviceCount(&count);
    if (fork() == 0) {
        cudaSetDevice(count - 1);
        use_some_memory();
        exit(0);
    }
    wait(NULL);
}

static void green_stream_has_no_guard(void) {
    char all[144], part[144];
    unsigned parts = 1;
    P description, green, stream, owner, owners_green, current;
    open_device(0);
    cuDeviceGetDevResource(0, all, 1);
    cuDevSmResourceSplitByCount(part, &parts, all, NULL, 0, 16);
    cuDevResourceGenerateDesc(&description, part, 1);
    cuGreenCtxCreate(&green, description, 0, 1);
    cuGreenCtxStreamCreate(&stream, green, NON_BLOCKING, 0);

    cuStreamGetCtx_v2(stream, &owner, &owners_green);
    if (owners_green) cuCtxFromGreenCtx(&owner, owners_green);
    if (fixed || !owners_green) cuCtxSetCurrent(owner);
    use_some_memory();
    cuCtxGetCurrent(&current);
    printf("%d\n", current == owner);
    cuCtxSetCurrent(NULL), cuStreamDestroy_v2(stream), cuGreenCtxDestroy(green);
}

static void *launch_for_session(void *stream) {
    P module, kernel;
    open_device(fixed ? 1 : 0);
    cuModuleLoadData(&module, NOP_PTX);
    cuModuleGetFunction(&kernel, module, "nop");
    cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL);
    return NULL;
}

static void worker_starts_on_device_0(void) {
    P stream;
    pthread_t worker;
    open_device(1);
    cuStreamCreate(&stream, NON_BLOCKING);
    pthread_create(&worker, NULL, launch_for_session, stream);
    pthread_join(worker, NULL);
    cuStreamSynchronize(stream), cuStreamDestroy_v2(stream);
}

static void tracking_event_is_captured(void) {
    P stream, buffer, last_use, graph;
    open_device(0);
    cuStreamCreate(&stream, NON_BLOCKING), cuEventCreate(&last_use, 0);
    cuMemAllocAsync(&buffer, BYTES, stream);
    cuStreamBeginCapture_v2(stream, 0);
    cuMemsetD8Async(buffer, 1, BYTES, stream);
    if (!fixed) cuEventRecord(last_use, stream);
    cuStreamEndCapture(stream, &graph);
    cuGraphDestroy(graph);

    cuStreamWaitEvent(stream, last_use, 0);
    cuMemFreeAsync(buffer, stream);
    cuEventDestroy_v2(last_use), cuStreamDestroy_v2(stream);
}

/* The UUID stands for the NUMA node: both are looked up by the physical index. */
static void ordinal_taken_for_index(void) {
    P device;
    char uuid[96];
    setenv("CUDA_VISIBLE_DEVICES", "1", 1);
    nvmlInit_v2();
    nvmlDeviceGetHandleByIndex_v2(fixed ? atoi(getenv("CUDA_VISIBLE_DEVICES")) : 0, &device);
    nvmlDeviceGetUUID(device, uuid, sizeof uuid);
    puts(uuid);
    use_some_memory();
}

int main(int count, char **words) {
    if (count != 3) return 64;
    fixed = !strcmp(words[2], "fixed");
#define CLIENT(name) if (!strcmp(words[1], #name)) return name(), 0
    CLIENT(guard_goes_back_to_device_0);
    CLIENT(dropped_device_stays_current);
    CLIENT(capture_on_another_device);
    CLIENT(probe_before_fork);
    CLIENT(green_stream_has_no_guard);
    CLIENT(worker_starts_on_device_0);
    CLIENT(tracking_event_is_captured);
    CLIENT(ordinal_taken_for_index);
    return 64;
}
