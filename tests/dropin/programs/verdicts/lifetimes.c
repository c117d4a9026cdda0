/* Memory, streams and events that are used outside their lives. */
#include "programs.h"

FIXABLE(copy_from_freed_memory) {
    int *scratch = device_zeros();
    MUST(cudaMemset(scratch, 1, BYTES));
    if (!fixed) MUST(cudaFree(scratch));
    TRY(cudaMemcpy(a, scratch, BYTES, ON_DEVICE)); /* here */
    if (fixed) MUST(cudaFree(scratch));
    VERIFY(device_holds(a, N, ONES));
}

FIXABLE(view_outlives_a_resize) {
    int *data = device_zeros(), *view = data + 16, *larger;
    MUST(cudaMalloc((P *)&larger, 2 * BYTES) || cudaMemcpy(larger, data, BYTES, ON_DEVICE) || cudaFree(data));
    if (fixed) view = larger + 16;
    TRY(cudaMemsetAsync(view, 1, 64, one)); /* here */
    VERIFY(device_holds(larger + 16, 16, ONES));
    MUST(cudaFree(larger));
}

FIXABLE(download_into_freed_pinned_memory) {
    int *staging;
    MUST(cudaMallocHost((P *)&staging, BYTES) || cudaMemsetAsync(a, 1, BYTES, one));
    if (!fixed) MUST(cudaFreeHost(staging));
    TRY(cudaMemcpyAsync(staging, a, BYTES, TO_HOST, one)); /* here */
    MUST(cudaStreamSynchronize(one));
    if (fixed) EXPECT(all_are(staging, N, ONES) && !cudaFreeHost(staging));
}

FIXABLE(shallow_copy_frees_twice) {
    struct { int *data; } original = {device_zeros()}, copy = original;
    if (fixed) original.data = NULL;
    VERIFY(device_holds(copy.data, N, 0));
    MUST(cudaFree(copy.data));
    TRY(cudaFree(original.data)); /* here */
}

FIXABLE(free_after_free_async) {
    P scratch;
    MUST(cudaMallocAsync(&scratch, BYTES, one) || cudaMemsetAsync(scratch, 1, BYTES, one));
    MUST(cudaMemcpyAsync(a, scratch, BYTES, ON_DEVICE, one) || cudaFreeAsync(scratch, one));
    VERIFY(device_holds(a, N, ONES));
    if (!fixed) cudaFree(scratch); /* here */
}

FIXABLE(use_after_free_async) {
    P scratch;
    MUST(cudaMallocAsync(&scratch, BYTES, one) || cudaMemsetAsync(scratch, 1, BYTES, one));
    if (!fixed) MUST(cudaFreeAsync(scratch, one));
    TRY(cudaMemcpyAsync(a, scratch, BYTES, ON_DEVICE, one)); /* here */
    if (fixed) MUST(cudaFreeAsync(scratch, one));
    VERIFY(device_holds(a, N, ONES));
}

FIXABLE(free_async_on_the_allocating_stream) {
    P scratch;
    MUST(cudaMallocAsync(&scratch, BYTES, one) || cudaMemsetAsync(scratch, 1, BYTES, one));
    order(one, two);
    MUST(cudaMemcpyAsync(a, scratch, BYTES, ON_DEVICE, two)); /* first */
    MUST(cudaFreeAsync(scratch, fixed ? two : one)); /* second */
    VERIFY(device_holds(a, N, ONES));
}

FIXABLE(use_before_malloc_async) {
    P scratch;
    MUST(cudaMallocAsync(&scratch, BYTES, one)); /* first */
    if (fixed) order(one, two);
    MUST(cudaMemsetAsync(scratch, 1, BYTES, two)); /* second */
    VERIFY(device_holds(scratch, N, ONES));
    MUST(cudaFreeAsync(scratch, two));
}

/* cudaFree waits for the device, but not when it is given pool memory. */
FIXABLE(plain_free_of_pool_memory) {
    P scratch;
    MUST(cudaMallocAsync(&scratch, BYTES, one) || cudaMemsetAsync(scratch, 1, BYTES, one) || cudaStreamSynchronize(one));
    MUST(cudaMemcpyAsync(a, scratch, BYTES, ON_DEVICE, one)); /* first */
    if (fixed) MUST(cudaStreamSynchronize(one));
    MUST(cudaFree(scratch)); /* second */
    VERIFY(device_holds(a, N, ONES));
}

FIXABLE(caching_allocator_reuses_a_busy_block) {
    MUST(cudaMemset(a, 1, BYTES) || cudaDeviceSynchronize());
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two));
    if (fixed) order(two, one);
    declare(POOL_REUSES, a, BYTES, one);
    VERIFY(device_holds(b, N, ONES));
}

FIXABLE(destroyed_stream) {
    P stream = new_stream();
    MUST(cudaMemsetAsync(a, 1, BYTES, stream));
    if (!fixed) MUST(cudaStreamDestroy(stream));
    TRY(cudaStreamSynchronize(stream)); /* here */
    if (fixed) MUST(cudaStreamDestroy(stream));
    VERIFY(device_holds(a, N, ONES));
}

FIXABLE(destroyed_event) {
    P done = new_event();
    MUST(cudaMemsetAsync(a, 1, BYTES, one) || cudaEventRecord(done, one));
    if (!fixed) MUST(cudaEventDestroy(done));
    TRY(cudaEventSynchronize(done)); /* here */
    if (fixed) MUST(cudaEventDestroy(done));
    VERIFY(device_holds(a, N, ONES));
}

FIXABLE(leak_on_an_early_return) {
    for (int request = 0; request < 3; request++) {
        P scratch;
        MUST(cudaMalloc(&scratch, BYTES)); /* here */
        if (request == 1 && !fixed) continue;
        MUST(cudaMemset(scratch, 1, BYTES));
        VERIFY(device_holds(scratch, N, ONES));
        MUST(cudaFree(scratch));
    }
}

FIXABLE(event_leaked_at_each_step) {
    for (int step = 0; step < 4; step++) {
        P done;
        MUST(cudaEventCreate(&done)); /* here */
        MUST(cuMemsetD32Async(a, step, N, one) || cudaEventRecord(done, one) || cudaEventSynchronize(done));
        if (fixed) MUST(cudaEventDestroy(done));
    }
    VERIFY(device_holds(a, N, 3));
}

FIXABLE(copy_past_the_end) {
    TRY(cudaMemcpy(a + 1, input, fixed ? BYTES - sizeof(int) : BYTES, TO_DEVICE));
    VERIFY(counts(fetch(a + 1, N - 1), N - 1, 0, 1));
}

FIXABLE(pinned_memory_given_to_cuda_free) {
    int *staging;
    MUST(cudaMallocHost((P *)&staging, BYTES) || cudaMemcpy(staging, a, BYTES, TO_HOST));
    VERIFY(all_are(staging, N, 0));
    TRY(fixed ? cudaFreeHost(staging) : cudaFree(staging));
}

/* The checker has forgotten the first stream by the time of the copy. */
FIXABLE(race_behind_many_destroyed_streams) {
    for (int i = 0; i < 300; i++) {
        P stream = new_stream();
        MUST(cuMemsetD32Async(a + i, i, 1, stream));
        if (fixed) MUST(cudaStreamSynchronize(stream));
        MUST(cudaStreamDestroy(stream));
    }
    MUST(cudaMemcpyAsync(b, a, sizeof(int), ON_DEVICE, one));
    VERIFY(counts(fetch(a, 300), 300, 0, 1));
}

CORRECT(free_waits_for_the_device) {
    int *scratch = device_zeros();
    MUST(cudaMemsetAsync(scratch, 1, BYTES, one) || cudaMemcpyAsync(a, scratch, BYTES, ON_DEVICE, one));
    MUST(cudaFree(scratch) || cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two));
    VERIFY(device_holds(b, N, ONES));
}

CORRECT(free_host_waits_for_its_upload) {
    int *staging;
    MUST(cudaMallocHost((P *)&staging, BYTES));
    memset(staging, 1, BYTES);
    MUST(cudaMemcpyAsync(a, staging, BYTES, TO_DEVICE, one) || cudaFreeHost(staging));
    VERIFY(device_holds(a, N, ONES));
}

CORRECT(pool_scratch_on_two_streams) {
    for (int i = 0; i < 16; i++) {
        P scratch, stream = i % 2 ? one : two;
        MUST(cudaMallocAsync(&scratch, BYTES, stream) || cuMemsetD32Async(scratch, i, N, stream));
        MUST(cudaMemcpyAsync(a + i, scratch, sizeof(int), ON_DEVICE, stream) || cudaFreeAsync(scratch, stream));
    }
    VERIFY(counts(fetch(a, 16), 16, 0, 1));
}

CORRECT(event_outlives_its_stream) {
    P stream = new_stream();
    MUST(cudaMemsetAsync(a, 1, BYTES, stream) || cudaEventRecord(event, stream) || cudaStreamDestroy(stream));
    MUST(cudaStreamWaitEvent(one, event, 0) || cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, one));
    VERIFY(device_holds(b, N, ONES));
}

CORRECT(pages_registered_again) {
    int *pages = map_pages(BYTES, PROT_READ | PROT_WRITE);
    for (int round = 1; round <= 3; round++) {
        MUST(cudaHostRegister(pages, BYTES, 0) || cuMemsetD32Async(a, round, N, one));
        MUST(cudaMemcpyAsync(pages, a, BYTES, TO_HOST, one) || cudaStreamSynchronize(one) || cudaHostUnregister(pages));
        VERIFY(all_are(pages, N, round));
    }
    MUST(munmap(pages, BYTES));
}
