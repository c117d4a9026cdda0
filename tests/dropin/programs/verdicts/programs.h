/* What the programs of every topic share. Usage: TOPIC PROGRAM [fixed], or TOPIC alone to list the correct ones. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>

#include "../calls.h"

int cuModuleLoad(P *, const char *), cuEventSynchronize(P), cuMemAllocHost_v2(P *, size_t), cuMemFreeHost(P);
int cuMemcpyDtoHAsync_v2(P, P, size_t, P), cuMemcpyDtoDAsync_v2(P, P, size_t, P);
int cuMemsetD32Async(P, unsigned, size_t, P), cuMemPrefetchAsync(P, size_t, int, P);
int cuStreamWaitValue32(P, P, unsigned, unsigned), cuKernelSetAttribute(int, int, P, int);
int cudaLibraryLoadFromFile(P *, const char *, P, P, unsigned, P, P, unsigned), cudaLibraryUnload(P);
int cudaLibraryGetKernel(P *, P, const char *), cudaLibraryGetGlobal(P *, size_t *, P, const char *);
int cudaFuncSetAttribute(P, int, int), cudaDeviceDisablePeerAccess(int), cudaEventCreateWithFlags(P *, unsigned);
int cudaHostAlloc(P *, size_t, unsigned), cudaHostGetDevicePointer(P *, P, unsigned);
int cudaStreamCreateWithPriority(P *, unsigned, int), cudaStreamAttachMemAsync(P, P, size_t, unsigned);
int cudaStreamAddCallback(P, void (*)(P, int, P), P, unsigned), cudaMemPoolSetAccess(P, P, size_t);
int cudaMemcpy2DAsync(P, size_t, P, size_t, size_t, size_t, int, P), cudaMemset2DAsync(P, size_t, int, size_t, size_t, P);
int cudaMemcpyPeerAsync(P, int, P, int, size_t, P);

enum { N = 2048, BYTES = N * sizeof(int), PAGE = 4096, ONES = 0x01010101, TWOS = 0x02020202 };
enum { NON_BLOCKING = 1, DISABLE_TIMING = 2, ATTACH_GLOBAL = 1, ATTACH_SINGLE = 4, MAX_DYNAMIC_SHARED = 8 };
enum { INVALID_VALUE = 1, NOT_READY = 600, NOT_SUPPORTED = 801 };
enum { KERNEL_READS = 1, KERNEL_WRITES, POOL_REUSES };
/* Exit codes that ask the test to run the program again, or to skip it. */
enum { STALLED = 75, SKIPPED = 77 };
#define PER_THREAD ((P)2)

/* Declaring a program */

typedef enum { IS_WRONG, HAS_A_FIX, IS_CORRECT } Form;
static struct { const char *name; void (*run)(void); Form form; } programs[64];
static int program_count;

#define PROGRAM(name, form) static void name(void); \
    __attribute__((constructor)) static void add_##name(void) { \
        programs[program_count++] = (typeof(*programs)){#name, name, form}; } \
    static void name(void)
#define WRONG(name) PROGRAM(name, IS_WRONG)
#define FIXABLE(name) PROGRAM(name, HAS_A_FIX)
#define CORRECT(name) PROGRAM(name, IS_CORRECT)

/* Set in every correct program. */
static int fixed;
/* Cleared by a launch that computes nothing, as on the mock without --execute. */
static int values_are_real = 1;
static char *self;

/* A wrong program evaluates these too, but may get any answer. */
#define VERIFY(condition) do { if (!(condition) && fixed && values_are_real) EXPECT(!#condition); } while (0)
#define TRY(call) do { int tried_ = (call); if (fixed) MUST(tried_); } while (0)

/* What every program starts with */

/* N zeros each on device 0. */
static int *a, *b, *c;
/* Pinned: input[i] is i, and output is zeros. */
static int *input, *output;
/* The streams are non-blocking. */
static P one, two, event, library;

static P new_stream(void) {
    P stream;
    MUST(cudaStreamCreateWithFlags(&stream, NON_BLOCKING));
    return stream;
}

static P new_event(void) {
    P made;
    MUST(cudaEventCreateWithFlags(&made, DISABLE_TIMING));
    return made;
}

static int *device_zeros(void) {
    P memory;
    MUST(cudaMalloc(&memory, BYTES) || cudaMemset(memory, 0, BYTES) || cudaDeviceSynchronize());
    return memory;
}

static void set_up(void) {
    a = device_zeros(), b = device_zeros(), c = device_zeros();
    MUST(cudaMallocHost((P *)&input, BYTES) || cudaMallocHost((P *)&output, BYTES));
    for (int i = 0; i < N; i++) input[i] = i, output[i] = 0;
    one = new_stream(), two = new_stream(), event = new_event();
}

static void tear_down(void) {
    TRY(cudaSetDevice(0) || cudaDeviceSynchronize());
    TRY(cudaFree(a) || cudaFree(b) || cudaFree(c) || cudaFreeHost(input) || cudaFreeHost(output));
    TRY(cudaStreamDestroy(one) || cudaStreamDestroy(two) || cudaEventDestroy(event));
    if (library) TRY(cudaLibraryUnload(library));
}

/* Helpers */

static void order(P earlier, P later) { MUST(cudaEventRecord(event, earlier) || cudaStreamWaitEvent(later, event, 0)); }

/* Whether words[i] is first + i * step. */
static int counts(const int *words, int count, int first, int step) {
    for (int i = 0; i < count; i++) if (words[i] != first + i * step) return 0;
    return 1;
}

static int all_are(const int *words, int count, int value) { return counts(words, count, value, 0); }

/* Waits for the current device, and downloads. */
static const int *fetch(const int *device, int count) {
    static int words[N];
    TRY(cudaDeviceSynchronize() || cudaMemcpy(words, device, count * sizeof(int), TO_HOST));
    return words;
}

static int device_holds(const int *device, int count, int value) { return all_are(fetch(device, count), count, value); }

static int *map_pages(size_t bytes, int protection) {
    P pages = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(pages != MAP_FAILED);
    return pages;
}

static pthread_t start_thread(P (*body)(P), P argument) {
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, body, argument));
    return thread;
}

static void on_a_thread(P (*body)(P), P argument) { MUST(pthread_join(start_thread(body, argument), NULL)); }

static void declare(int what, const void *address, size_t bytes, P stream) {
    int (*call)(int, const void *, size_t, P) = dlsym(RTLD_DEFAULT, "ctxcheck_declare");
    if (call) MUST(call(what, address, bytes, stream));
}

/* Kernels */

static const char *ptx_file(void) {
    static char path[4096];
    snprintf(path, sizeof path, "%.*skernels.ptx", (int)(sizeof __FILE__ - sizeof "programs.h"), __FILE__);
    return path;
}

static P kernel(const char *name) {
    P found;
    if (!library) MUST(cudaLibraryLoadFromFile(&library, ptx_file(), NULL, NULL, 0, NULL, NULL, 0));
    MUST(cudaLibraryGetKernel(&found, library, name));
    if (getenv("KERNELS_COMPUTE_NOTHING")) values_are_real = 0;
    return found;
}

/* Macros, so that the launch is on the program's own line. */
#define LAUNCH(name, threads, shared, stream, ...) cudaLaunchKernel(kernel(name), \
    (Dim3){((threads) + 255) / 256, 1, 1}, (Dim3){256, 1, 1}, (P[]){__VA_ARGS__}, shared, stream)
#define FILL(out, value, n, stream) LAUNCH("fill", n, 0, stream, &(P){out}, &(int){value}, &(int){n})
#define ADD(out, in, value, n, stream) LAUNCH("add_value", n, 0, stream, &(P){out}, &(P){in}, &(int){value}, &(int){n})
#define SUM(total, in, n, stream) LAUNCH("sum", n, 0, stream, &(P){total}, &(P){in}, &(int){n})
/* More dynamic shared memory than a kernel may have without opting in. */
enum { LARGE_SHARED = 64 * 1024 };
#define FILL_WITH_LARGE_SHARED(out) LAUNCH("fill", N, LARGE_SHARED, NULL, &(P){out}, &(int){7}, &(int){N})

int main(int count, char **arguments) {
    self = arguments[0];
    /* Some programs crash. */
    MUST(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
    for (int i = 0; i < program_count; i++) {
        Form form = programs[i].form;
        if (count == 1 && form != IS_WRONG) printf("%s%s\n", programs[i].name, form == HAS_A_FIX ? " fixed" : "");
        if (count == 1 || strcmp(arguments[1], programs[i].name)) continue;
        fixed = count > 2 || form == IS_CORRECT;
#ifndef PROGRAMS_CALL_SET_UP
        set_up();
#endif
        programs[i].run();
        if (a) tear_down();
        return 0;
    }
    EXPECT(count == 1);
}
