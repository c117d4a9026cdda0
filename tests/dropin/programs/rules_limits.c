/* Prints what `conform` cannot ask with its small buffers and its fixed arguments: sizes, limits, and
   what a call leaves in its results. It is recorded as rules.c is. */
#define _GNU_SOURCE
#include <dlfcn.h>

#include "rules.h"

typedef struct { int kind, id; } Location;
typedef struct { int kind, handle_types; Location location; P security; size_t most; char rest[56]; } PoolProperties;
typedef struct { Location location; int flags; } Access;
typedef struct { int id, padding; unsigned value[16]; } LaunchAttribute;
typedef struct { Dim3 grid, block; size_t shared; P stream; LaunchAttribute *attributes; unsigned count; } Launch;

int cudaMemPoolCreate(P *, PoolProperties *), cudaMemPoolSetAttribute(P, int, P);
int cudaMallocFromPoolAsync(P *, size_t, P, P), cudaHostAlloc(P *, size_t, unsigned), cudaHostGetFlags(unsigned *, P);
int cudaDeviceGetByPCIBusId(int *, const char *), cudaDeviceSetLimit(int, size_t);
int cudaLibraryLoadData(P *, const void *, P, P, unsigned, P, P, unsigned), cudaLibraryGetKernel(P *, P, const char *);
int cudaLibraryLoadFromFile(P *, const char *, P, P, unsigned, P, P, unsigned);
int cudaFuncGetAttributes(P, P), cudaFuncSetAttribute(P, int, int), cudaLaunchKernelExC(Launch *, P, P *);
int cudaStreamAddCallback(P, void (*)(P, int, P), P, unsigned), cudaGraphGetNodes(P, P, size_t *);
int cuDeviceGetPCIBusId(char *, int, int), cuKernelGetFunction(P *, P), cuKernelSetAttribute(int, int, P, int);
int cuKernelGetAttribute(int *, int, P, int), cuStreamGetDevice(P, int *), cuStreamAttachMemAsync(P, P, size_t, unsigned);
int cuMemAdvise_v2(P, size_t, int, Location), cuMemPrefetchAsync_v2(P, size_t, Location, unsigned, P);
int cuMemAdvise(P, size_t, int, int), cuMemPrefetchAsync(P, size_t, int, P);
int cuMemPoolCreate(P *, PoolProperties *), cuMemPoolSetAccess(P, Access *, size_t), cuMemPoolGetAccess(int *, P, Location *);
int cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *, P, int, size_t, unsigned);

#define MIB ((size_t)1 << 20)
#define TOO_MUCH ((size_t)1 << 50)
enum { THRESHOLD = 4, RESERVED, MOST_RESERVED, USED, MOST_USED };

static P stream, memory, kernel, out;
static char host[8192] __attribute__((aligned(4096)));
static size_t size;
static unsigned flags;
static int number;

static void set_up(void) {
    P library;
    MUST(cudaStreamCreateWithFlags(&stream, 1));
    MUST(cudaMalloc(&memory, 4096));
    MUST(cudaLibraryLoadData(&library, NOP_PTX, NULL, NULL, 0, NULL, NULL, 0));
    MUST(cudaLibraryGetKernel(&kernel, library, "nop"));
}

/* How many of the first bytes of `host` a call has changed, at most. */
#define WRITES(call) do { \
    memset(host, 0x77, 2048); \
    int status = (call), end = 2048; \
    while (end && host[end - 1] == 0x77) end--; \
    printf("  %s: %d, writes %d bytes\n", #call, status, end); } while (0)
/* The status, and the value whatever that is. */
#define LEAVES(call, value) do { int status = (call); printf("  %s: %d, %ld\n", #call, status, (long)(value)); } while (0)

static void results(void) {
    set_up();
    WRITES(cudaPointerGetAttributes((P)host, memory));
    WRITES(cudaPointerGetAttributes((P)host, NULL));
    WRITES(cudaFuncGetAttributes(host, kernel));
    WRITES(cudaFuncGetAttributes(host, NULL));
    WRITES(cudaDeviceGetPCIBusId(host, 64, 0));
    WRITES(cudaDeviceGetPCIBusId(host, 12, 0));
    WRITES(cudaDeviceGetPCIBusId(host, 6, 0));
    WRITES(cuDeviceGetPCIBusId(host, 6, 0));
    LEAVES((out = host, cudaMallocAsync(&out, TOO_MUCH, stream)), out == host);
    LEAVES((out = host, cudaMallocPitch(&out, &size, TOO_MUCH, 1)), out == host);
    LEAVES((size = 7, cudaMallocPitch(&out, &size, 0, 9)), size);
    TRY(cudaLibraryLoadFromFile(&out, "no such file", NULL, NULL, 0, NULL, NULL, 0));
}

static void with_no_device(void) {
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    LEAVES((number = 7, cudaGetDeviceCount(&number)), number);
    LEAVES((number = 7, cudaGetDevice(&number)), number);
    LEAVES((number = 7, cuDeviceGetCount(&number)), number);
    setenv("CUDA_VISIBLE_DEVICES", "0", 1);
    TRY(cudaGetDeviceCount(&number));
    TRY(cuInit(0));
    TRY(cudaSetDevice(0));
}

static void the_device(void) {
    char id[32] = "0000";
    MUST(cudaDeviceGetPCIBusId(id + 4, 28, 0));
    READ(cudaDeviceGetByPCIBusId(&number, id + 4), number);
    READ(cudaDeviceGetByPCIBusId(&number, id), number);
    TRY(cudaDeviceGetAttribute(&number, 147, 0));
    TRY(cudaDeviceGetAttribute(&number, 148, 0));
    MUST(cudaDeviceGetAttribute(&number, 38, 0));
    READ(cudaDeviceGetLimit(&size, 6), 16 * size / number);
    READ(cudaDeviceGetLimit(&size, 7), size);
    size_t stacks[] = {0, 1, 17, 4097, MIB};
    for (int index = 0; index < 5; index++)
        READ(cudaDeviceSetLimit(0, stacks[index]), (cudaDeviceGetLimit(&size, 0), size));
}

static void host_memory(void) {
    READ(cudaHostAlloc(&out, 8, 4), (cudaHostGetFlags(&flags, out), flags));
    READ(cudaHostAlloc(&out, 8, 7), (cudaHostGetFlags(&flags, out), flags));
    TRY(cudaHostAlloc(&out, 8, 8));
    READ(cudaHostRegister(host, 4096, 8), (cudaHostGetFlags(&flags, host), flags));
    READ(cudaHostRegister(host + 4096, 4096, 1), (cudaHostGetFlags(&flags, host + 4096), flags));
    READ(cudaMallocHost(&out, 3), (uintptr_t)out % 256);
    READ(cudaMallocManaged(&out, 3, 1), (uintptr_t)out % 256);
}

#define FLAGS_OF(call) READ(call, (cudaHostGetFlags(&flags, out), flags))

static void portable_memory(void) {
    P first;
    FLAGS_OF(cudaHostAlloc(&out, 8, 1));
    first = out;
    FLAGS_OF(cudaHostAlloc(&out, 8, 0));
    MUST(cudaFreeHost(first));
    MUST(cudaFreeHost(out));
    FLAGS_OF(cudaHostAlloc(&out, 8, 0));
    FLAGS_OF(cudaHostAlloc(&out, 8, 1));
    FLAGS_OF(cudaHostAlloc(&out, 8, 5));
    FLAGS_OF(cudaHostAlloc(&out, 8, 4));
    FLAGS_OF(cudaHostAlloc(&out, 65536, 1));
    FLAGS_OF(cudaHostAlloc(&out, MIB, 1));
    FLAGS_OF(cudaHostAlloc(&out, MIB + 1, 1));
    FLAGS_OF(cudaHostAlloc(&out, 4 * MIB, 1));
    FLAGS_OF(cudaHostAlloc(&out, 4 * MIB, 0));
}

static void pitches(void) {
    set_up();
    TRY(cudaMemcpy2D(memory, (size_t)1 << 33, host, 16, 16, 1, TO_DEVICE));
    TRY(cudaMemcpy2D(memory, 9, (char *)memory + 2048, 15, 5, 7, ON_DEVICE));
}

static P new_pool(size_t most) {
    P pool;
    MUST(cudaMemPoolCreate(&pool, &(PoolProperties){.kind = 1, .location = {1, 0}, .most = most}));
    return pool;
}

static void show_pool(const char *label, P pool) {
    printf("  %s:", label);
    for (int attribute = RESERVED; attribute <= MOST_USED; attribute++) {
        MUST(cudaMemPoolGetAttribute(pool, attribute, &size));
        printf(size % MIB ? " %zu" : " %zu MiB", size % MIB ? size : size / MIB);
    }
    printf("\n");
}
#define THEN(call) (({ MUST(call); }), show_pool(#call, pool))

static void what_a_pool_reserves(void) {
    P pool, small, large, event;
    set_up();
    pool = new_pool(0);
    THEN(cudaMallocFromPoolAsync(&small, 3000, pool, stream));
    THEN(cudaMallocFromPoolAsync(&large, 70 * MIB, pool, stream));
    THEN(cudaFreeAsync(large, stream));
    THEN(cudaStreamSynchronize(stream));
    THEN(cudaMemPoolSetAttribute(pool, MOST_RESERVED, &(size_t){0}));
    THEN(cudaMemPoolSetAttribute(pool, MOST_USED, &(size_t){0}));
    THEN(cudaMemPoolSetAttribute(pool, THRESHOLD, &(size_t){40 * MIB}));
    THEN(cudaMallocFromPoolAsync(&large, 100 * MIB, pool, stream));
    THEN(cudaFreeAsync(large, stream));
    THEN(cudaFreeAsync(small, stream));
    THEN(cudaDeviceSynchronize());
    THEN(cudaMemPoolTrimTo(pool, 1));
    THEN(cudaMemPoolTrimTo(pool, 0));
    THEN(cudaMemPoolSetAttribute(pool, THRESHOLD, &(size_t){0}));
    THEN(cudaMallocFromPoolAsync(&small, 32 * MIB, pool, stream));
    THEN(cudaFreeAsync(small, stream));
    MUST(cudaEventCreate(&event));
    MUST(cudaEventRecord(event, stream));
    THEN(cudaEventSynchronize(event));

    pool = new_pool(0);
    MUST(cudaStreamBeginCapture(stream, 0));
    MUST(cudaMallocFromPoolAsync(&small, MIB, pool, stream));
    THEN(cudaStreamEndCapture(stream, &out));

    pool = new_pool(64 * MIB);
    TRY(cudaMallocFromPoolAsync(&large, 65 * MIB, pool, stream));
    TRY(cudaMallocFromPoolAsync(&large, 40 * MIB, pool, stream));
    TRY(cudaMallocFromPoolAsync(&large, 40 * MIB, pool, stream));
    TRY(cudaMallocFromPoolAsync(&large, 8 * MIB, new_pool(2 * MIB), stream));
}

static int launch_in_clusters(unsigned blocks) {
    LaunchAttribute cluster = {.id = 4, .value = {blocks, 1, 1}};
    return cudaLaunchKernelExC(&(Launch){{96, 1, 1}, {32, 1, 1}, 0, stream, &cluster, 1}, kernel, NULL);
}

static void kernels(void) {
    P function;
    set_up();
    TRY(launch_in_clusters(8));
    TRY(launch_in_clusters(12));
    TRY(cudaFuncSetAttribute(kernel, 14, 1));
    TRY(launch_in_clusters(16));
    TRY(launch_in_clusters(24));
    TRY(cudaFuncSetAttribute(kernel, 8, 227 * 1024));
    TRY(cudaFuncSetAttribute(kernel, 8, 227 * 1024 + 1));
    MUST(cuKernelGetFunction(&function, kernel));
    READ(cuFuncGetAttribute(&number, 8, function), number);
    READ(cuKernelSetAttribute(8, 70000, kernel, 0), (cuFuncGetAttribute(&number, 8, function), number));
    TRY(cuKernelSetAttribute(8, 70000, kernel, 99));
    TRY(cuKernelGetAttribute(&number, 8, kernel, 99));
    TRY(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&number, function, 32, 0, 2));
}

/* The driver's forms of the calls that `conform` makes only through the runtime. */
static void through_the_driver(void) {
    P managed, pool = new_pool(0);
    set_up();
    MUST(cudaMallocManaged(&managed, 8192, 1));
    TRY(cuMemAdvise_v2(managed, 0, 1, (Location){1, 0}));
    TRY(cuMemAdvise_v2(managed, 64, 3, (Location){1, 99}));
    TRY(cuMemAdvise_v2(managed, 64, 3, (Location){0, 0}));
    TRY(cuMemAdvise(managed, 64, 3, -1));
    TRY(cuMemAdvise(managed, 64, 3, 99));
    TRY(cuMemAdvise(managed, 64, 1, 99));
    TRY(cuMemPrefetchAsync_v2(managed, 64, (Location){1, 99}, 0, stream));
    TRY(cuMemPrefetchAsync_v2(managed, 64, (Location){4, 0}, 0, stream));
    TRY(cuMemPrefetchAsync(managed, 64, -1, stream));
    TRY(cuMemPrefetchAsync(managed, 64, 99, stream));
    TRY(cuStreamAttachMemAsync(stream, managed, 4096, 1));
    TRY(cuStreamAttachMemAsync(NULL, managed, 0, 4));
    TRY(cuMemPoolCreate(&out, &(PoolProperties){.kind = 1, .location = {1, 99}}));
    TRY(cuMemPoolCreate(&out, &(PoolProperties){.kind = 1, .handle_types = 2, .location = {1, 0}}));
    TRY(cuMemPoolSetAccess(pool, &(Access){{1, 0}, 1}, 1));
    TRY(cuMemPoolGetAccess(&number, pool, &(Location){1, 99}));
    MUST(cudaStreamBeginCapture(stream, 2));
    TRY(cuStreamGetDevice(stream, &number));
}

static int is_form(const char *name, int version, int how, const char *symbol) {
    MUST(cuGetProcAddress_v2(name, &out, version, how, NULL));
    return out == dlsym(dlopen("libcuda.so.1", RTLD_NOW), symbol);
}

static void versions_of_entry_points(void) {
    TRY(cuGetProcAddress_v2("cuInit", &out, 13000, 0, NULL));
    TRY(cuGetProcAddress_v2("cuInit", &out, 13010, 0, NULL));
    TRY(cuGetProcAddress_v2("cuInit", &out, 50000, 0, NULL));
    TRY(is_form("cuGraphInstantiate", 12000, 0, "cuGraphInstantiate_v2"));
    TRY(is_form("cuStreamGetCtx", 13000, 0, "cuStreamGetCtx_v2"));
    TRY(is_form("cuStreamSynchronize", 6050, 2, "cuStreamSynchronize"));
    TRY(out == NULL);
    TRY(is_form("cuStreamSynchronize", 7000, 2, "cuStreamSynchronize_ptsz"));
}

static void note_stream(P given, int status, P data) { out = given; }

static void streams_that_callbacks_get(void) {
    for (uintptr_t handle = 0; handle <= 2; handle++)
        READ(cudaStreamAddCallback((P)handle, note_stream, NULL, 0), (cudaDeviceSynchronize(), out));
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    CASE(results);
    CASE(with_no_device);
    CASE(the_device);
    CASE(host_memory);
    CASE(portable_memory);
    CASE(pitches);
    CASE(what_a_pool_reserves);
    CASE(kernels);
    CASE(through_the_driver);
    CASE(versions_of_entry_points);
    CASE(streams_that_callbacks_get);
}
