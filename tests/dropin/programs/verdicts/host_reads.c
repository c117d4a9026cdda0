/* The host reads or writes pinned memory that a copy or a fill is still using. */
#include "programs.h"

static void put_ones(void) { MUST(cudaMemsetAsync(a, 1, BYTES, one)); }
static void wait_if_fixed(void) { if (fixed) MUST(cudaStreamSynchronize(one)); }

static int file_holds_ones(FILE *file) {
    int saved[N];
    int read_back = !fflush(file) && pread(fileno(file), saved, BYTES, 0) == BYTES;
    return !fclose(file) && read_back && all_are(saved, N, ONES);
}

FIXABLE(sums_the_download) {
    long total = 0;
    put_ones();
    MUST(cudaMemcpyAsync(output, a, BYTES, TO_HOST, one)); /* first */
    wait_if_fixed();
    for (int i = 0; i < N; i++) total += output[i]; /* second */
    VERIFY(total == (long)N * ONES);
}

FIXABLE(default_stream_taken_as_synchronous) {
    int *pinned;
    MUST(cuMemAllocHost_v2((P *)&pinned, BYTES) || cuMemsetD32Async(a, 5, N, NULL));
    MUST(fixed ? cuMemcpyDtoH_v2(pinned, a, BYTES) : cuMemcpyDtoHAsync_v2(pinned, a, BYTES, NULL)); /* first */
    VERIFY(pinned[N - 1] == 5); /* second */
    MUST(cuMemFreeHost(pinned));
}

FIXABLE(waits_for_the_compute_stream) {
    put_ones(), order(one, two);
    MUST(cudaMemcpyAsync(output, a, BYTES, TO_HOST, two)); /* first */
    MUST(cudaStreamSynchronize(fixed ? two : one));
    VERIFY(output[100] == ONES); /* second */
}

FIXABLE(waits_for_an_event_before_the_download) {
    put_ones();
    MUST(cudaEventRecord(event, one));
    MUST(cudaMemcpyAsync(output, a, BYTES, TO_HOST, one)); /* first */
    if (fixed) MUST(cudaEventRecord(event, one));
    MUST(cudaEventSynchronize(event));
    VERIFY(output[0] == ONES); /* second */
}

FIXABLE(stream_wait_taken_as_a_host_wait) {
    put_ones();
    MUST(cudaMemcpyAsync(output, a, BYTES, TO_HOST, one)); /* first */
    order(one, NULL);
    if (fixed) MUST(cudaStreamSynchronize(NULL));
    VERIFY(output[0] == ONES); /* second */
}

FIXABLE(copies_the_download_with_memcpy) {
    static int kept[N];
    volatile size_t bytes = BYTES; /* So that the C library does the copy. */
    put_ones();
    MUST(cudaMemcpyAsync(output, a, BYTES, TO_HOST, one)); /* first */
    wait_if_fixed();
    memcpy(kept, output, bytes); /* second */
    VERIFY(all_are(kept, N, ONES));
}

FIXABLE(prints_downloaded_text) {
    static const char message[32] = "converged after 12 steps";
    char line[64];
    MUST(cudaMemcpyAsync(a, message, sizeof message, TO_DEVICE, one));
    MUST(cudaMemcpyAsync(output, a, sizeof message, TO_HOST, one)); /* first */
    wait_if_fixed();
    snprintf(line, sizeof line, "[%.31s]", (char *)output); /* second */
    VERIFY(!strcmp(line, "[converged after 12 steps]"));
}

FIXABLE(saves_the_download_with_write) {
    FILE *file = tmpfile();
    put_ones();
    MUST(cudaMemcpyAsync(output, a, BYTES, TO_HOST, one)); /* first */
    wait_if_fixed();
    EXPECT(write(fileno(file), output, BYTES) == BYTES); /* second */
    EXPECT(file_holds_ones(file));
}

FIXABLE(saves_the_download_with_fwrite) {
    FILE *file = tmpfile();
    put_ones();
    MUST(cudaMemcpyAsync(output, a, BYTES, TO_HOST, one)); /* first */
    wait_if_fixed();
    EXPECT(fwrite(output, sizeof(int), N, file) == N); /* second */
    EXPECT(file_holds_ones(file));
}

FIXABLE(reads_a_small_struct) {
    struct { int steps, errors, low, high; } *summary = (P)(output + 100);
    put_ones();
    MUST(cudaMemcpyAsync(summary, a, sizeof *summary, TO_HOST, one)); /* first */
    wait_if_fixed();
    VERIFY(summary->errors == ONES); /* second */
}

/* One read is no spin, so the word is not a flag. */
FIXABLE(reads_the_loss_once) {
    put_ones();
    MUST(cudaMemcpyAsync(output, a, sizeof(int), TO_HOST, one)); /* first */
    wait_if_fixed();
    VERIFY(output[0] == ONES); /* second */
}

FIXABLE(reads_after_touching_neighbours) {
    put_ones();
    MUST(cudaMemcpyAsync(output + 64, a, 256, TO_HOST, one)); /* first */
    for (int i = 0; i < 8; i++) output[i] = output[128 + i] + 1;
    wait_if_fixed();
    VERIFY(output[64] == ONES); /* second */
}

FIXABLE(only_the_first_step_waits) {
    for (int step = 1; step <= 3; step++) {
        MUST(cuMemsetD32Async(a, step, N, one));
        MUST(cudaMemcpyAsync(output, a, BYTES, TO_HOST, one)); /* first */
        if (fixed || step == 1) MUST(cudaStreamSynchronize(one));
        VERIFY(output[7] == step); /* second */
    }
}

FIXABLE(reads_the_wrong_half_of_a_double_buffer) {
    P done[] = {new_event(), new_event()};
    for (int step = 0; step < 4; step++) {
        int filling = step % 2, ready = !filling;
        MUST(cuMemsetD32Async(a, step + 1, N / 2, one));
        MUST(cudaMemcpyAsync(output + filling * N / 2, a, BYTES / 2, TO_HOST, one)); /* first */
        MUST(cudaEventRecord(done[filling], one) || cudaEventSynchronize(done[ready]));
        VERIFY(output[(fixed ? ready : filling) * N / 2] == step); /* second */
    }
    MUST(cudaEventDestroy(done[0]) || cudaEventDestroy(done[1]));
}

FIXABLE(reads_a_row_of_a_pitched_download) {
    enum { WIDTH = 64, PITCH = WIDTH * sizeof(int) };
    put_ones();
    MUST(cudaMemcpy2DAsync(output, PITCH, a, PITCH, PITCH / 2, N / WIDTH, TO_HOST, one)); /* first */
    wait_if_fixed();
    VERIFY(output[20 * WIDTH + 3] == ONES); /* second */
}

FIXABLE(reads_registered_pages) {
    int *pages = map_pages(BYTES, PROT_READ | PROT_WRITE);
    MUST(cudaHostRegister(pages, BYTES, 0));
    put_ones();
    MUST(cudaMemcpyAsync(pages, a, BYTES, TO_HOST, one)); /* first */
    wait_if_fixed();
    VERIFY(pages[N / 2] == ONES); /* second */
    MUST(cudaHostUnregister(pages) || munmap(pages, BYTES));
}

FIXABLE(reads_the_end_of_a_large_download) {
    enum { LARGE = 4 << 20 };
    char *pinned, *device;
    MUST(cudaMallocHost((P *)&pinned, LARGE) || cudaMalloc((P *)&device, LARGE) || cudaMemsetAsync(device, 1, LARGE, one));
    MUST(cudaMemcpyAsync(pinned, device, LARGE, TO_HOST, one)); /* first */
    wait_if_fixed();
    VERIFY(pinned[LARGE - 1] == 1); /* second */
    MUST(cudaFreeHost(pinned) || cudaFree(device));
}

FIXABLE(reads_under_a_fill) {
    MUST(cudaMemsetAsync(output, 1, BYTES, one)); /* first */
    wait_if_fixed();
    VERIFY(output[3] == ONES); /* second */
}

static P post_process(P unused) {
    if (fixed) MUST(cudaEventSynchronize(event));
    VERIFY(output[5] == ONES); /* second of worker_thread_reads */
    return NULL;
}

FIXABLE(worker_thread_reads) {
    put_ones();
    MUST(cudaMemcpyAsync(output, a, BYTES, TO_HOST, one)); /* first */
    MUST(cudaEventRecord(event, one));
    on_a_thread(post_process, NULL);
}

FIXABLE(refills_the_upload_buffer) {
    for (int batch = 0; batch < 4; batch++) {
        for (int i = 0; i < N / 4; i++) input[i] = batch * N / 4 + i; /* second */
        MUST(cudaMemcpyAsync(a + batch * N / 4, input, BYTES / 4, TO_DEVICE, one)); /* first */
        wait_if_fixed();
    }
    VERIFY(counts(fetch(a, N), N, 0, 1));
}

CORRECT(stores_the_same_value_under_an_upload) {
    for (int step = 0; step < 3; step++) {
        input[9] = 9;
        MUST(cudaMemcpyAsync(a, input, BYTES, TO_DEVICE, one));
    }
    VERIFY(counts(fetch(a, N), N, 0, 1));
}

FIXABLE(reads_a_file_into_the_upload_buffer) {
    int zeros = open("/dev/zero", O_RDONLY);
    MUST(cudaMemcpyAsync(a, input, BYTES, TO_DEVICE, one)); /* first */
    wait_if_fixed();
    EXPECT(read(zeros, input, BYTES) == BYTES);
    VERIFY(counts(fetch(a, N), N, 0, 1));
    MUST(close(zeros));
}

FIXABLE(clears_the_download_buffer_too_late) {
    put_ones();
    if (fixed) memset(output, 0, BYTES);
    MUST(cudaMemcpyAsync(output, a, BYTES, TO_HOST, one)); /* first */
    if (!fixed) memset(output, 0, BYTES); /* second */
    MUST(cudaStreamSynchronize(one));
    VERIFY(all_are(output, N, ONES));
}

FIXABLE(start_of_a_registered_vector) {
    enum { LARGE = 1 << 20 };
    int *vector = calloc(LARGE, 1);
    MUST(cudaHostRegister(vector, LARGE, 0));
    MUST(cudaMemcpyAsync(vector, a, BYTES, TO_HOST, one)); /* first */
    if (fixed) MUST(cudaStreamSynchronize(one));
    EXPECT(*(volatile int *)vector == 0); /* second */
    MUST(cudaStreamSynchronize(one) || cudaHostUnregister(vector));
    free(vector);
}

FIXABLE(one_store_into_a_large_upload) {
    enum { LARGE = 1 << 20 };
    char *pinned, *device;
    MUST(cudaMallocHost((P *)&pinned, LARGE) || cudaMalloc((P *)&device, LARGE));
    memset(pinned, 0, LARGE);
    MUST(cudaMemcpyAsync(device, pinned, LARGE, TO_DEVICE, one)); /* first */
    if (fixed) MUST(cudaStreamSynchronize(one));
    pinned[31111] = 1; /* second */
    MUST(cudaFree(device) || cudaFreeHost(pinned));
}
