/* Order that comes from values in memory, from events of whole contexts, and between green contexts. */
#include "programs.h"

int cuStreamWaitValue32_v2(P, P, unsigned, unsigned), cuStreamWriteValue32_v2(P, P, unsigned, unsigned);
int cuCtxRecordEvent(P, P), cuCtxWaitEvent(P, P), cuDeviceGetDevResource(int, P, int), cuDevResourceGenerateDesc(P *, P, unsigned);
int cuDevSmResourceSplitByCount(P, unsigned *, P, P, unsigned, unsigned), cuGreenCtxCreate(P *, P, int, unsigned);
int cuGreenCtxDestroy(P), cuGreenCtxStreamCreate(P *, P, unsigned, int), cuCtxFromGreenCtx(P *, P);

enum { AT_LEAST, EQUAL };

FIXABLE(value_written_before_the_work) {
    if (!fixed) MUST(cuStreamWriteValue32_v2(one, c, 1, 0));
    MUST(cudaMemsetAsync(a, 1, BYTES, one)); /* first */
    if (fixed) MUST(cuStreamWriteValue32_v2(one, c, 1, 0));
    MUST(cuStreamWaitValue32_v2(two, c, 1, EQUAL));
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two)); /* second */
    VERIFY(device_holds(b, N, ONES));
}

FIXABLE(waits_for_the_last_rounds_value) {
    for (int round = 1; round <= 2; round++) {
        MUST(cuMemsetD32Async(a + round, round, 1, one)); /* first */
        MUST(cuStreamWriteValue32_v2(one, c, round, 0) || cuStreamWaitValue32_v2(two, c, fixed ? round : 1, AT_LEAST));
        MUST(cudaMemcpyAsync(b + round, a + round, sizeof(int), ON_DEVICE, two)); /* second */
    }
    VERIFY(counts(fetch(b, 3), 3, 0, 1));
}

CORRECT(wait_queued_before_its_write) {
    MUST(cuStreamWaitValue32_v2(two, c, 1, EQUAL) || cudaMemcpyAsync(b, input, BYTES, TO_DEVICE, two));
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, one) || cuStreamWriteValue32_v2(one, c, 1, 0));
    VERIFY(counts(fetch(b, N), N, 0, 1));
}

CORRECT(flag_cleared_and_then_set_by_a_kernel) {
    MUST(FILL(a, 1, N, one) || cuStreamWriteValue32_v2(one, c, 1, 0) || cudaMemsetAsync(c, 0, sizeof(int), one));
    order(one, two);
    MUST(FILL(a, 7, N, one) || FILL(c, 1, 1, one) || cuStreamWaitValue32_v2(two, c, 1, EQUAL));
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two));
    VERIFY(device_holds(b, N, 7));
}

CORRECT(host_opens_a_gate) {
    MUST(cuStreamWaitValue32_v2(one, output, 1, EQUAL) || cudaMemsetAsync(a, 1, BYTES, one));
    EXPECT(cudaStreamQuery(one) == NOT_READY);
    __atomic_store_n(output, 1, __ATOMIC_RELEASE);
    VERIFY(device_holds(a, N, ONES));
}

CORRECT(host_spins_on_a_written_value) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one) || cuStreamWriteValue32_v2(one, output, 1, 0));
    while (!__atomic_load_n(output, __ATOMIC_ACQUIRE)) sched_yield();
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two));
    VERIFY(device_holds(b, N, ONES));
}

static P current(void) {
    P context;
    MUST(cuCtxGetCurrent(&context));
    return context;
}

FIXABLE(records_one_stream_of_the_context) {
    P consumer = new_stream();
    MUST(cudaMemsetAsync(a, 1, BYTES / 2, one));
    MUST(cudaMemsetAsync(a + N / 2, 1, BYTES / 2, two)); /* first */
    MUST((fixed ? cuCtxRecordEvent(current(), event) : cuEventRecord(event, one)) || cuStreamWaitEvent(consumer, event, 0));
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, consumer)); /* second */
    VERIFY(device_holds(b, N, ONES));
    MUST(cudaStreamDestroy(consumer));
}

FIXABLE(only_one_stream_of_the_context_waits) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one)); /* first */
    MUST(cuEventRecord(event, one) || (fixed ? cuCtxWaitEvent(current(), event) : cuStreamWaitEvent(two, event, 0)));
    P later = new_stream();
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, later)); /* second */
    VERIFY(device_holds(b, N, ONES));
    MUST(cudaStreamDestroy(later));
}

static P new_green(void) {
    long all[18], part[18];
    P description, green;
    MUST(cuDeviceGetDevResource(0, all, 1) || cuDevSmResourceSplitByCount(part, &(unsigned){1}, all, NULL, 0, 16));
    MUST(cuDevResourceGenerateDesc(&description, part, 1) || cuGreenCtxCreate(&green, description, 0, 1));
    return green;
}

FIXABLE(green_context_replaced_without_a_wait) {
    P green = new_green(), stream;
    MUST(cuGreenCtxStreamCreate(&stream, green, NON_BLOCKING, 0));
    MUST(cudaMemsetAsync(a, 1, BYTES, stream)); /* first */
    if (fixed) MUST(cudaStreamSynchronize(stream));
    MUST(cudaStreamDestroy(stream) || cuGreenCtxDestroy(green));
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, one)); /* second */
    VERIFY(device_holds(b, N, ONES));
}

FIXABLE(green_context_has_its_own_default_stream) {
    P green = new_green(), context;
    MUST(cudaMemsetAsync(a, 1, BYTES, NULL)); /* first */
    MUST(cudaEventRecord(event, NULL) || cuCtxFromGreenCtx(&context, green) || cuCtxPushCurrent_v2(context));
    if (fixed) MUST(cudaStreamWaitEvent(NULL, event, 0));
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, NULL)); /* second */
    MUST(cuCtxPopCurrent_v2(NULL));
    VERIFY(device_holds(b, N, ONES));
    MUST(cuGreenCtxDestroy(green));
}

FIXABLE(stream_outlives_its_green_context) {
    P green = new_green(), stream;
    MUST(cuGreenCtxStreamCreate(&stream, green, NON_BLOCKING, 0));
    if (!fixed) MUST(cuGreenCtxDestroy(green));
    TRY(cudaMemsetAsync(a, 1, BYTES, stream)); /* here */
    VERIFY(device_holds(a, N, ONES));
    if (fixed) MUST(cudaStreamDestroy(stream) || cuGreenCtxDestroy(green));
}

FIXABLE(waits_for_the_first_value) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one)); /* first */
    MUST(cuStreamWriteValue32_v2(one, c, 1, 0) || cuStreamWaitValue32_v2(two, c, fixed, AT_LEAST));
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two)); /* second */
    VERIFY(device_holds(b, N, ONES));
}

CORRECT(host_opens_a_gate_late) {
    MUST(FILL(b, 1, N, one) || cuStreamWaitValue32_v2(one, output, 1, EQUAL));
    MUST(cudaMemcpyAsync(a, input, BYTES, TO_DEVICE, one));
    usleep(400 * 1000);
    input[0] = -1;
    __atomic_store_n(output, 1, __ATOMIC_SEQ_CST);
    EXPECT(fetch(a, 1)[0] == -1);
}
