/* Kernels on one GPU. Only --execute shows their values and their extents. */
#include "programs.h"

#define FILL_STRIDED(out, value, step, threads, stream) \
    LAUNCH("fill_strided", threads, 0, stream, &(P){out}, &(int){value}, &(int){step})

static int *managed_zeros(void) {
    int *memory;
    MUST(cudaMallocManaged((P *)&memory, BYTES, ATTACH_GLOBAL));
    return memset(memory, 0, BYTES);
}

FIXABLE(producer_and_consumer) {
    MUST(FILL(a, 3, N, one)); /* first */
    if (fixed) order(one, two);
    MUST(ADD(b, a, 4, N, two)); /* second */
    VERIFY(device_holds(b, N, 7));
}

FIXABLE(launch_forgets_its_stream) {
    MUST(cudaMemcpyAsync(a, input, BYTES, TO_DEVICE, one)); /* first */
    MUST(ADD(b, a, 1, N, fixed ? one : NULL)); /* second */
    VERIFY(counts(fetch(b, N), N, 1, 1));
}

FIXABLE(download_overtakes_the_kernel) {
    MUST(FILL(a, 7, N, one)); /* first */
    if (fixed) order(one, two);
    MUST(cudaMemcpyAsync(output, a, BYTES, TO_HOST, two)); /* second */
    MUST(cudaStreamSynchronize(two));
    VERIFY(all_are(output, N, 7));
}

FIXABLE(accumulator_cleared_on_another_stream) {
    MUST(cudaMemcpyAsync(a, input, BYTES, TO_DEVICE, one));
    MUST(cudaMemsetAsync(b, 0, sizeof(int), fixed ? one : two)); /* first */
    MUST(SUM(b, a, N, one)); /* second */
    VERIFY(device_holds(b, 1, N * (N - 1) / 2));
}

FIXABLE(scratch_freed_under_a_kernel) {
    P scratch;
    MUST(cudaMallocAsync(&scratch, BYTES, one) || FILL(scratch, 3, N, one));
    order(one, two);
    MUST(ADD(a, scratch, 4, N, two)); /* first */
    if (fixed) order(two, one);
    MUST(cudaFreeAsync(scratch, one)); /* second */
    VERIFY(device_holds(a, N, 7));
}

FIXABLE(variable_updated_under_a_kernel) {
    P scale;
    size_t size;
    MUST(LAUNCH("scaled", N, 0, one, &a)); /* first */
    MUST(cudaLibraryGetGlobal(&scale, &size, library, "scale"));
    MUST(cuMemsetD32Async(scale, 2, 1, fixed ? one : two)); /* second */
    VERIFY(counts(fetch(a, N), N, 0, 1));
}

FIXABLE(race_through_a_table_of_pointers) {
    MUST(cudaMemcpy(c, &a, sizeof a, TO_DEVICE) || cudaDeviceSynchronize());
    MUST(cudaMemsetAsync(a, 1, BYTES, one)); /* first */
    if (fixed) order(one, two);
    MUST(LAUNCH("gather", N, 0, two, &b, &c)); /* second */
    VERIFY(device_holds(b, N, ONES));
}

FIXABLE(halves_overlap) {
    MUST(FILL(a, 1, N / 2 + !fixed, one)); /* first */
    MUST(FILL(a + N / 2, 2, N / 2, two)); /* second */
    VERIFY(device_holds(a, N / 2, 1) && device_holds(a + N / 2, N / 2, 2));
}

FIXABLE(declared_accesses_conflict) {
    declare(KERNEL_WRITES, a, BYTES / 2, NULL);
    MUST(FILL(a, 1, N / 2, one)); /* first */
    int *from = fixed ? a + N / 2 : a;
    declare(KERNEL_READS, from, BYTES / 2, NULL), declare(KERNEL_WRITES, b, BYTES / 2, NULL);
    MUST(ADD(b, from, 7, N / 2, two)); /* second */
    VERIFY(device_holds(b, N / 2, 7));
}

FIXABLE(grid_rounded_up_without_a_bounds_check) {
    int *data;
    MUST(cudaMalloc((P *)&data, 1000 * sizeof(int)));
    MUST(fixed ? FILL(data, 7, 1000, one) : FILL_STRIDED(data, 7, 1, 1000, one)); /* here */
    VERIFY(device_holds(data, 1000, 7));
    TRY(cudaFree(data));
}

FIXABLE(allocates_elements_as_bytes) {
    int *data;
    MUST(cudaMalloc((P *)&data, fixed ? BYTES : N) || cudaMemsetAsync(data, 0, fixed ? BYTES : N, one));
    MUST(ADD(a, data, 7, N, one)); /* here */
    VERIFY(device_holds(a, N, 7));
    TRY(cudaFree(data));
}

FIXABLE(packed_after_an_odd_header) {
    int *payload = (int *)((char *)a + (fixed ? 8 : 5));
    MUST(FILL(payload, 7, 256, one)); /* here */
    VERIFY(device_holds(payload, 256, 7));
}

FIXABLE(pageable) {
    int *host = calloc(N, sizeof(int));
    if (fixed) MUST(cudaHostRegister(host, BYTES, 0));
    MUST(FILL(host, 7, N, one)); /* here */
    TRY(cudaStreamSynchronize(one));
    VERIFY(all_are(host, N, 7));
    if (fixed) MUST(cudaHostUnregister(host));
    free(host);
}

FIXABLE(result_on_the_stack) {
    int total = 0;
    MUST(cudaMemcpyAsync(a, input, BYTES, TO_DEVICE, one));
    MUST(SUM(fixed ? b : &total, a, N, one)); /* here */
    if (fixed) total = *fetch(b, 1);
    VERIFY(total == N * (N - 1) / 2);
}

FIXABLE(kernel_given_freed_memory) {
    int *bias = device_zeros();
    if (!fixed) MUST(cudaFree(bias));
    MUST(ADD(a, bias, 7, N, one)); /* here */
    if (fixed) MUST(cudaFree(bias));
    VERIFY(device_holds(a, N, 7));
}

FIXABLE(kernel_traps_on_an_empty_batch) {
    MUST(LAUNCH("require_size", 1, 0, one, &(int){fixed ? N : 0}));
    TRY(cudaStreamSynchronize(one));
}

FIXABLE(shared_memory_without_opting_in) {
    if (fixed) MUST(cudaFuncSetAttribute(kernel("fill"), MAX_DYNAMIC_SHARED, LARGE_SHARED));
    TRY(FILL_WITH_LARGE_SHARED(a));
    VERIFY(device_holds(a, N, 7));
}

FIXABLE(host_reads_managed_results) {
    int *managed = managed_zeros();
    MUST(FILL(managed, 7, N, NULL)); /* first */
    if (fixed) MUST(cudaDeviceSynchronize());
    VERIFY(managed[N - 1] == 7); /* second */
    MUST(cudaFree(managed));
}

FIXABLE(host_reads_zero_copy_results) {
    P mapped;
    MUST(cudaHostGetDevicePointer(&mapped, output, 0));
    MUST(ADD(mapped, a, 7, N, one)); /* first */
    if (fixed) MUST(cudaStreamSynchronize(one));
    VERIFY(output[40] == 7); /* second */
}

FIXABLE(host_overwrites_managed_results) {
    int *managed = managed_zeros();
    MUST(FILL(managed, 7, N, one)); /* first */
    if (fixed) MUST(cudaStreamSynchronize(one));
    managed[0] = -1; /* second */
    MUST(cudaStreamSynchronize(one));
    VERIFY(managed[0] == -1 && managed[1] == 7);
    MUST(cudaFree(managed));
}

/* So few bytes might be a flag. */
FIXABLE(host_reads_a_managed_total) {
    int *total = managed_zeros();
    MUST(cudaMemcpyAsync(a, input, BYTES, TO_DEVICE, one));
    MUST(SUM(total, a, N, one)); /* first */
    if (fixed) MUST(cudaStreamSynchronize(one));
    VERIFY(*total == N * (N - 1) / 2); /* second */
    MUST(cudaFree(total));
}

/* The race cannot be seen, since the image is machine code alone. */
WRONG(kernel_without_ptx) {
    static const char cubin[256] = "\177ELF";
    P module, function;
    MUST(cuModuleLoadData(&module, cubin) || cuModuleGetFunction(&function, module, "opaque"));
    MUST(cudaMemsetAsync(a, 1, BYTES, one));
    cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, two, (P[]){&a}, NULL);
    MUST(cuCtxSynchronize() || cuModuleUnload(module));
}

CORRECT(kernels_share_an_input) {
    MUST(FILL(a, 3, N, one) || cudaStreamSynchronize(one));
    MUST(ADD(b, a, 1, N, one) || ADD(c, a, 2, N, two));
    VERIFY(device_holds(b, N, 4) && device_holds(c, N, 5));
}

CORRECT(atomics_from_two_streams) {
    MUST(cudaMemcpy(a, input, BYTES, TO_DEVICE) || cudaDeviceSynchronize());
    MUST(SUM(b, a, N / 2, one) || SUM(b, a + N / 2, N / 2, two));
    VERIFY(device_holds(b, 1, N * (N - 1) / 2));
}

CORRECT(even_and_odd_elements) {
    MUST(FILL_STRIDED(a, 1, 2, N / 2, one) || FILL_STRIDED(a + 1, 2, 2, N / 2, two));
    const int *words = fetch(a, N);
    for (int i = 0; i < N; i++) VERIFY(words[i] == 1 + i % 2);
}

CORRECT(chunked_pipeline) {
    enum { CHUNKS = 4, CHUNK = N / CHUNKS };
    for (int i = 0; i < CHUNKS; i++) {
        P stream = i % 2 ? one : two;
        int *staged = i % 2 ? a : b;
        MUST(cudaMemcpyAsync(staged, input + i * CHUNK, BYTES / CHUNKS, TO_DEVICE, stream));
        MUST(ADD(staged, staged, 1, CHUNK, stream));
        MUST(cudaMemcpyAsync(output + i * CHUNK, staged, BYTES / CHUNKS, TO_HOST, stream));
    }
    MUST(cudaDeviceSynchronize());
    VERIFY(counts(output, N, 1, 1));
}

CORRECT(null_pointer_with_no_elements) {
    MUST(LAUNCH("add_value", 256, 0, one, &a, &(P){NULL}, &(int){7}, &(int){0}));
    VERIFY(device_holds(a, N, 0));
}

CORRECT(host_works_on_the_other_half_of_managed_memory) {
    int *managed = managed_zeros();
    MUST(FILL(managed, 7, 256, one));
    for (int i = 256; i < 512; i++) managed[i] = 7;
    MUST(cudaStreamSynchronize(one));
    VERIFY(all_are(managed, 512, 7));
    MUST(cudaFree(managed));
}

CORRECT(host_and_kernel_both_read_pinned_memory) {
    MUST(ADD(a, input, 1, N, one));
    VERIFY(counts(input, N, 0, 1));
    VERIFY(counts(fetch(a, N), N, 1, 1));
}

CORRECT(host_spins_on_a_kernels_flag) {
    int *flag = output + N - 1;
    MUST(LAUNCH("publish", 256, 0, one, &output, &flag));
    while (values_are_real && !__atomic_load_n(flag, __ATOMIC_ACQUIRE)) sched_yield();
    VERIFY(all_are(output, 256, 7));
}
