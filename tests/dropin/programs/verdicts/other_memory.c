/* Mapped memory, memory of other processes, and copies in three dimensions and in batches. */
#define PROGRAMS_CALL_SET_UP
#include "programs.h"

#include <sys/socket.h>

typedef struct { char bytes[64]; } Handle;
typedef struct { P address; size_t pitch, width, height; } Pitched;
typedef struct { P array; size_t origin[3]; Pitched pointer; } End;

int cuMemAddressReserve(P *, size_t, size_t, P, unsigned long), cuMemAddressFree(P, size_t), cuMemRelease(P);
int cuMemCreate(P *, size_t, P, unsigned long), cuMemMap(P, size_t, size_t, P, unsigned long), cuMemUnmap(P, size_t);
int cuMemSetAccess(P, size_t, P, size_t), cudaMemcpy3DAsync(P, P);
int cudaMemcpyBatchAsync(P *, P *, size_t *, size_t, P, size_t *, size_t, P);
int cudaIpcGetMemHandle(Handle *, P), cudaIpcOpenMemHandle(P *, Handle, unsigned), cudaIpcCloseMemHandle(P);
int cudaIpcGetEventHandle(Handle *, P), cudaIpcOpenEventHandle(P *, Handle);

enum { GRANULE = 2 << 20, INTERPROCESS = 4 };

static char *reserve(void) {
    P base;
    set_up();
    MUST(cuMemAddressReserve(&base, 2 * GRANULE, 0, NULL, 0));
    return base;
}

static void map(char *at, int with_access) {
    P physical;
    MUST(cuMemCreate(&physical, GRANULE, (int[8]){1, 0, 1, 0}, 0) || cuMemMap(at, GRANULE, 0, physical, 0) || cuMemRelease(physical));
    if (with_access) MUST(cuMemSetAccess(at, GRANULE, (int[]){1, 0, 3}, 1));
}

static void give_back(char *base) { TRY(cuMemUnmap(base, 2 * GRANULE) || cuMemAddressFree(base, 2 * GRANULE)); }

FIXABLE(race_across_two_mappings) {
    char *base = reserve();
    int *across = (int *)(base + GRANULE - BYTES / 2);
    map(base, 1), map(base + GRANULE, 1);
    MUST(FILL(across, 7, N, one)); /* first */
    if (fixed) order(one, two);
    MUST(cudaMemcpyAsync(a, across + N / 2, BYTES / 2, ON_DEVICE, two)); /* second */
    VERIFY(device_holds(a, N / 2, 7));
    give_back(base);
}

FIXABLE(unmap_taken_as_a_wait) {
    char *base = reserve();
    map(base, 1), map(base + GRANULE, 1);
    MUST(cudaMemsetAsync(base, 1, BYTES, one)); /* first */
    if (fixed) MUST(cudaStreamSynchronize(one));
    MUST(cuMemUnmap(base, 2 * GRANULE)); /* second */
    MUST(cuMemAddressFree(base, 2 * GRANULE));
}

FIXABLE(mapped_without_access) {
    char *base = reserve();
    map(base, 1), map(base + GRANULE, fixed);
    MUST(FILL(base + GRANULE, 7, N, one)); /* here */
    if (fixed) VERIFY(device_holds((int *)(base + GRANULE), N, 7));
    else cudaDeviceSynchronize();
    give_back(base);
}

FIXABLE(copy_runs_off_its_mapping) {
    char *base = reserve();
    map(base, 1);
    if (fixed) map(base + GRANULE, 1);
    TRY(cudaMemcpy(base + GRANULE - 4, input, BYTES, TO_DEVICE)); /* here */
    VERIFY(counts(fetch((int *)(base + GRANULE - 4), N), N, 0, 1));
    give_back(base);
}

static int other_end;

/* Says whether this is the child. */
static int start_two(void) {
    int ends[2];
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    int is_child = !fork();
    other_end = ends[is_child];
    MUST(close(ends[!is_child]));
    set_up();
    return is_child;
}

static void tell(Handle handle) { EXPECT(write(other_end, &handle, sizeof handle) == sizeof handle); }

static Handle hear(void) {
    Handle handle;
    EXPECT(read(other_end, &handle, sizeof handle) == sizeof handle);
    return handle;
}

static void tell_of_memory(int *memory) {
    Handle handle;
    MUST(cudaIpcGetMemHandle(&handle, memory));
    tell(handle);
}

static P tell_of_a_record(P stream) {
    Handle handle;
    P shared;
    MUST(cudaEventCreateWithFlags(&shared, INTERPROCESS | DISABLE_TIMING) || cudaEventRecord(shared, stream));
    MUST(cudaIpcGetEventHandle(&handle, shared));
    tell(handle);
    return shared;
}

static void await_child(void) {
    int status;
    EXPECT(wait(&status) > 0 && !status);
}

FIXABLE(race_on_another_process_memory) {
    int *theirs;
    if (!start_two()) return tell_of_memory(a), await_child();
    MUST(cudaIpcOpenMemHandle((P *)&theirs, hear(), 1));
    MUST(cudaMemsetAsync(theirs, 1, BYTES, one)); /* first */
    if (fixed) order(one, two);
    MUST(cudaMemcpyAsync(b, theirs, BYTES, ON_DEVICE, two)); /* second */
    VERIFY(device_holds(b, N, ONES));
    MUST(cudaIpcCloseMemHandle(theirs));
}

FIXABLE(handle_closed_too_soon) {
    int *theirs;
    if (!start_two()) return tell_of_memory(a), await_child();
    MUST(cudaIpcOpenMemHandle((P *)&theirs, hear(), 1));
    if (!fixed) MUST(cudaIpcCloseMemHandle(theirs));
    TRY(cudaMemcpy(b, theirs, BYTES, ON_DEVICE)); /* here */
    VERIFY(device_holds(b, N, 0));
    if (fixed) MUST(cudaIpcCloseMemHandle(theirs));
}

/* The parent's two streams are ordered only through the child. */
CORRECT(order_through_another_process) {
    P own, theirs, memory;
    if (start_two()) {
        MUST(cudaIpcOpenMemHandle(&memory, hear(), 1) || cudaIpcOpenEventHandle(&theirs, hear()));
        MUST(cudaStreamWaitEvent(one, theirs, 0) || cudaMemsetAsync(memory, 2, BYTES / 2, one));
        own = tell_of_a_record(one), hear();
        MUST(cudaIpcCloseMemHandle(memory) || cudaEventDestroy(theirs) || cudaEventDestroy(own));
        return;
    }
    tell_of_memory(a);
    MUST(cudaMemsetAsync(a, 1, BYTES, one));
    own = tell_of_a_record(one);
    MUST(cudaIpcOpenEventHandle(&theirs, hear()) || cudaStreamWaitEvent(two, theirs, 0));
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two));
    VERIFY(device_holds(b, N / 2, TWOS) && device_holds(b + N / 2, N / 2, ONES));
    MUST(cudaEventDestroy(theirs));
    tell((Handle){0}), await_child();
    MUST(cudaEventDestroy(own));
}

/* Fills rows of 4 words, in 4 slices of 8 rows. */
static int upload_box(size_t first_row, size_t rows, P stream) {
    struct { End from, to; size_t size[3]; int kind; } copy = {
        {.pointer = {input, 16, 16, rows}}, {NULL, {0, first_row, 0}, {a, 64, 64, 8}}, {16, rows, 4}, TO_DEVICE};
    return cudaMemcpy3DAsync(&copy, stream);
}

FIXABLE(boxes_share_a_row) {
    set_up();
    MUST(upload_box(0, 4 + !fixed, one) || upload_box(4, 4, two));
    VERIFY(counts(fetch(a + 3 * 128 + 4 * 16, 4), 4, 3 * 16, 1));
}

FIXABLE(reads_a_batch_too_early) {
    set_up();
    MUST(cudaMemsetAsync(a, 1, BYTES, one));
    MUST(cudaMemcpyBatchAsync((P[]){b, output}, (P[]){a, a}, (size_t[]){BYTES, BYTES}, 2, (int[6]){1}, &(size_t){0}, 1, one)); /* first */
    if (fixed) MUST(cudaStreamSynchronize(one));
    VERIFY(output[9] == ONES); /* second */
}

CORRECT(more_allocations_than_descriptors) {
    enum { COUNT = 150 };
    P physical[COUNT];
    struct rlimit limit;
    set_up();
    MUST(getrlimit(RLIMIT_NOFILE, &limit) || setrlimit(RLIMIT_NOFILE, &(struct rlimit){128, limit.rlim_max}));
    for (int i = 0; i < COUNT; i++) MUST(cuMemCreate(&physical[i], GRANULE, (int[8]){1, 0, 1, 0}, 0));
    for (int i = 0; i < COUNT; i++) MUST(cuMemRelease(physical[i]));
}
