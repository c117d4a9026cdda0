/* Copies and fills on several streams of one GPU. */
#include "programs.h"

FIXABLE(missing_wait) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one)); /* first */
    if (fixed) order(one, two);
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two)); /* second */
    VERIFY(device_holds(b, N, ONES));
}

FIXABLE(wait_before_record) {
    MUST(cudaMemcpyAsync(a, input, BYTES, TO_DEVICE, one)); /* first */
    if (!fixed) MUST(cudaStreamWaitEvent(two, event, 0));
    MUST(cudaEventRecord(event, one));
    if (fixed) MUST(cudaStreamWaitEvent(two, event, 0));
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two)); /* second */
    VERIFY(counts(fetch(b, N), N, 0, 1));
}

FIXABLE(record_before_work) {
    if (!fixed) MUST(cudaEventRecord(event, one));
    MUST(cuMemsetD32Async(a, 5, N, one)); /* first */
    if (fixed) MUST(cudaEventRecord(event, one));
    MUST(cudaStreamWaitEvent(two, event, 0));
    MUST(cuMemcpyDtoDAsync_v2(b, a, BYTES, two)); /* second */
    VERIFY(device_holds(b, N, 5));
}

FIXABLE(record_without_a_stream) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one)); /* first */
    MUST(cudaEventRecord(event, fixed ? one : NULL) || cudaEventSynchronize(event));
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two)); /* second */
    VERIFY(device_holds(b, N, ONES));
}

FIXABLE(producer_waits_for_consumer) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one)); /* first */
    fixed ? order(one, two) : order(two, one);
    MUST(cudaMemcpyAsync(output, a, BYTES, TO_HOST, two)); /* second */
    MUST(cudaStreamSynchronize(two));
    VERIFY(all_are(output, N, ONES));
}

FIXABLE(overwrite_while_read) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one));
    order(one, two);
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two)); /* first */
    if (fixed) order(two, one);
    MUST(cudaMemsetAsync(a, 2, BYTES, one)); /* second */
    VERIFY(device_holds(b, N, ONES) && device_holds(a, N, TWOS));
}

/* cudaMemset returns at once, and a non-blocking stream does not follow the default stream. */
FIXABLE(memset_then_non_blocking_stream) {
    MUST(cudaMemset(a, 0, BYTES)); /* first */
    if (fixed) MUST(cudaStreamSynchronize(NULL));
    MUST(cudaMemcpyAsync(a, input, BYTES, TO_DEVICE, one)); /* second */
    VERIFY(counts(fetch(a, N), N, 0, 1));
}

FIXABLE(non_blocking_stream_then_memcpy) {
    int result[N];
    P stream;
    MUST(cudaStreamCreateWithFlags(&stream, fixed ? 0 : NON_BLOCKING));
    MUST(cudaMemsetAsync(a, 1, BYTES, stream)); /* first */
    MUST(cudaMemcpy(result, a, BYTES, TO_HOST)); /* second */
    VERIFY(all_are(result, N, ONES));
    MUST(cudaStreamDestroy(stream));
}

FIXABLE(device_memcpy_taken_as_blocking) {
    MUST(cudaMemset(a, 1, BYTES));
    MUST(cudaMemcpy(b, a, BYTES, ON_DEVICE)); /* first */
    if (fixed) order(NULL, one);
    MUST(cudaMemcpyAsync(c, b, BYTES, ON_DEVICE, one)); /* second */
    VERIFY(device_holds(c, N, ONES));
}

FIXABLE(join_misses_the_last_stream) {
    enum { PARTS = 4, PART = N / PARTS };
    P streams[PARTS];
    for (int i = 0; i < PARTS; i++) streams[i] = new_stream();
    for (int i = 0; i < PARTS; i++) MUST(cudaMemsetAsync(a + i * PART, 1, BYTES / PARTS, streams[i])); /* first */
    for (int i = 0; i < PARTS - !fixed; i++) order(streams[i], one);
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, one)); /* second */
    VERIFY(device_holds(b, N, ONES));
    for (int i = 0; i < PARTS; i++) MUST(cudaStreamDestroy(streams[i]));
}

FIXABLE(one_event_for_two_producers) {
    P consumer = new_stream(), other = new_event();
    MUST(cudaMemsetAsync(a, 1, BYTES / 2, one)); /* first */
    MUST(cudaEventRecord(event, one));
    MUST(cudaMemsetAsync(a + N / 2, 1, BYTES / 2, two) || cudaEventRecord(fixed ? other : event, two));
    MUST(cudaStreamWaitEvent(consumer, event, 0) || cudaStreamWaitEvent(consumer, other, 0));
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, consumer)); /* second */
    VERIFY(device_holds(b, N, ONES));
    MUST(cudaStreamDestroy(consumer) || cudaEventDestroy(other));
}

FIXABLE(chunks_overlap_by_one) {
    MUST(cuMemsetD32Async(a, 1, N / 2 + !fixed, one)); /* first */
    MUST(cuMemsetD32Async(a + N / 2, 2, N / 2, two)); /* second */
    VERIFY(device_holds(a, N / 2, 1) && device_holds(a + N / 2, N / 2, 2));
}

FIXABLE(double_buffer_refilled_too_soon) {
    enum { CHUNKS = 8, CHUNK = N / CHUNKS };
    int *slots[] = {a, b};
    P consumed[] = {new_event(), new_event()};
    for (int i = 0; i < CHUNKS; i++) {
        if (fixed) MUST(cudaStreamWaitEvent(one, consumed[i % 2], 0));
        MUST(cudaMemcpyAsync(slots[i % 2], input + i * CHUNK, BYTES / CHUNKS, TO_DEVICE, one)); /* second */
        order(one, two);
        MUST(cudaMemcpyAsync(c + i * CHUNK, slots[i % 2], BYTES / CHUNKS, ON_DEVICE, two)); /* first */
        MUST(cudaEventRecord(consumed[i % 2], two));
    }
    VERIFY(counts(fetch(c, N), N, 0, 1));
    MUST(cudaEventDestroy(consumed[0]) || cudaEventDestroy(consumed[1]));
}

FIXABLE(columns_overlap) {
    enum { WIDTH = 64, ROWS = N / WIDTH, PITCH = WIDTH * sizeof(int) };
    MUST(cudaMemset2DAsync(a, PITCH, 1, PITCH / 2 + (fixed ? 0 : 4), ROWS, one)); /* first */
    MUST(cudaMemset2DAsync(a + WIDTH / 2, PITCH, 2, PITCH / 2, ROWS, two)); /* second */
    const int *last_row = fetch(a, N) + N - WIDTH;
    VERIFY(all_are(last_row, WIDTH / 2, ONES) && all_are(last_row + WIDTH / 2, WIDTH / 2, TWOS));
}

static void upload_then_use(int waits_for_other_work) {
    enum { LARGE = 4 << 20 };
    char *pageable = calloc(LARGE, 1), *large;
    MUST(cudaMalloc((P *)&large, LARGE));
    MUST(cudaMemcpy(large, pageable, LARGE, TO_DEVICE));
    if (waits_for_other_work) MUST(cudaMemsetAsync(b, 1, BYTES, two) || cudaStreamSynchronize(two));
    MUST(cudaMemcpyAsync(a, large + LARGE - BYTES, BYTES, ON_DEVICE, one));
    MUST(cudaFree(large));
    free(pageable);
}

WRONG(pageable_upload_taken_as_done) { upload_then_use(0); }

WRONG(pageable_upload_long_before) { upload_then_use(1); }

FIXABLE(stream_destroy_taken_as_a_wait) {
    P temporary = new_stream();
    MUST(cudaMemsetAsync(a, 1, BYTES, temporary)); /* first */
    if (fixed) MUST(cudaStreamSynchronize(temporary));
    MUST(cudaStreamDestroy(temporary));
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, one)); /* second */
    VERIFY(device_holds(b, N, ONES));
}

static P fill_on_own_stream(P unused) {
    MUST(cudaMemsetAsync(a, 1, BYTES, PER_THREAD)); /* first of thread_join_taken_as_a_wait */
    if (fixed) MUST(cudaStreamSynchronize(PER_THREAD));
    return NULL;
}

FIXABLE(thread_join_taken_as_a_wait) {
    on_a_thread(fill_on_own_stream, NULL);
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, PER_THREAD)); /* second */
    VERIFY(device_holds(b, N, ONES));
}

FIXABLE(priority_taken_as_order) {
    int least, greatest;
    P urgent;
    MUST(cudaDeviceGetStreamPriorityRange(&least, &greatest) || cudaStreamCreateWithPriority(&urgent, NON_BLOCKING, greatest));
    MUST(cudaMemsetAsync(a, 1, BYTES, urgent)); /* first */
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, fixed ? urgent : one)); /* second */
    VERIFY(device_holds(b, N, ONES));
    MUST(cudaStreamDestroy(urgent));
}

FIXABLE(pinned_relay_between_streams) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one));
    MUST(cudaMemcpyAsync(output, a, BYTES, TO_HOST, one)); /* first */
    if (fixed) order(one, two);
    MUST(cudaMemcpyAsync(b, output, BYTES, TO_DEVICE, two)); /* second */
    VERIFY(device_holds(b, N, ONES));
}

/* The streams are blocking, so work on the legacy stream comes between them. */
FIXABLE(prefetch) {
    P managed, left, right;
    MUST(cudaStreamCreate(&left) || cudaStreamCreate(&right) || cudaMallocManaged(&managed, 8, ATTACH_GLOBAL));
    MUST(cuMemsetD8Async(a, 1, 8, left)); /* first */
    if (fixed) MUST(cuMemPrefetchAsync(managed, 8, 0, NULL));
    MUST(cuMemsetD8Async(a, 2, 8, right)); /* second */
    VERIFY(device_holds(a, 2, TWOS));
    MUST(cudaFree(managed) || cudaStreamDestroy(left) || cudaStreamDestroy(right));
}

static int set_words(int *words, int byte, P stream);

FIXABLE(through_a_toolkit_header) {
    MUST(set_words(a, 1, one)); /* first */
    if (fixed) order(one, two);
    MUST(set_words(a, 2, two)); /* second */
    VERIFY(device_holds(a, N, TWOS));
}

CORRECT(one_stream_throughout) {
    MUST(cudaMemcpyAsync(a, input, BYTES, TO_DEVICE, one) || cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, one));
    MUST(cudaMemsetAsync(a, 0, BYTES, one) || cudaMemcpyAsync(output, b, BYTES, TO_HOST, one));
    MUST(cudaStreamSynchronize(one));
    VERIFY(counts(output, N, 0, 1));
}

CORRECT(two_readers) {
    MUST(cudaMemset(a, 1, BYTES) || cudaDeviceSynchronize());
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, one) || cudaMemcpyAsync(c, a, BYTES, ON_DEVICE, two));
    VERIFY(device_holds(b, N, ONES) && device_holds(c, N, ONES));
}

CORRECT(order_through_an_idle_stream) {
    P middle = new_stream();
    MUST(cudaMemsetAsync(a, 1, BYTES, one));
    order(one, middle), order(middle, two);
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two) || cudaStreamDestroy(middle));
    VERIFY(device_holds(b, N, ONES));
}

CORRECT(event_destroyed_after_the_wait_is_queued) {
    P brief = new_event();
    MUST(cudaMemsetAsync(a, 1, BYTES, one) || cudaEventRecord(brief, one));
    MUST(cudaStreamWaitEvent(two, brief, 0) || cudaEventDestroy(brief));
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two));
    VERIFY(device_holds(b, N, ONES));
}

CORRECT(pageable_download_waits_for_its_stream) {
    int word = 0;
    MUST(cudaMemsetAsync(a, 1, BYTES, one) || cudaMemcpyAsync(&word, a, sizeof word, TO_HOST, one));
    VERIFY(word == ONES);
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two));
    VERIFY(device_holds(b, N, ONES));
}

CORRECT(per_thread_stream_follows_the_legacy_stream) {
    MUST(cudaMemset(a, 1, BYTES) || cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, PER_THREAD) || cudaMemset(a, 2, BYTES));
    VERIFY(device_holds(b, N, ONES) && device_holds(a, N, TWOS));
}

CORRECT(attach_is_stream_work) {
    P managed, left, right;
    MUST(cudaStreamCreate(&left) || cudaStreamCreate(&right) || cudaMallocManaged(&managed, 8, ATTACH_GLOBAL));
    MUST(cudaMemsetAsync(a, 1, BYTES, left) || cudaStreamAttachMemAsync(NULL, managed, 0, ATTACH_GLOBAL));
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, right));
    VERIFY(device_holds(b, N, ONES));
    MUST(cudaFree(managed) || cudaStreamDestroy(left) || cudaStreamDestroy(right));
}

/* The mock refuses this old form of the call, and cannot tell what it would have ordered. */
WRONG(unmodelled_wait) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one) || cuMemsetD32Async(c, 1, 1, one));
    cuStreamWaitValue32(two, c, 1, 0);
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two));
}

/* Like the overloads in the toolkit's header, as debug information shows them. It must stay last in this file. */
#line 200 "/usr/local/cuda/include/cuda_runtime.h"
static int set_words(int *words, int byte, P stream) { return cudaMemsetAsync(words, byte, BYTES, stream); }
