/* Host functions in streams. One may wake a thread, so what only its start orders is a possible race. */
#include "programs.h"

static sem_t woken;
static volatile int seen;

static void log_progress(P unused) { seen++; }
static void log_status(P stream, int status, P unused) { seen++; }
static void wake(P unused) { MUST(sem_post(&woken)); }
static void wait_until_woken(void) { while (sem_wait(&woken)) EXPECT(errno == EINTR); }

__attribute__((constructor)) static void make_semaphore(void) { MUST(sem_init(&woken, 0, 0)); }

static void download_ones(P stream) {
    MUST(cudaMemsetAsync(a, 1, BYTES, stream) || cudaMemcpyAsync(output, a, BYTES, TO_HOST, stream));
}

FIXABLE(race_beside_a_logging_callback) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one)); /* first */
    MUST(cudaLaunchHostFunc(one, log_progress, NULL));
    if (fixed) order(one, two);
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two)); /* second */
    VERIFY(device_holds(b, N, ONES) && seen == 1);
}

FIXABLE(race_long_after_a_logging_callback) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one)); /* first */
    MUST(cudaStreamAddCallback(one, log_status, NULL, 0));
    usleep(30 * 1000);
    if (fixed) MUST(cudaStreamSynchronize(one));
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two)); /* second */
    VERIFY(device_holds(b, N, ONES) && seen == 1);
}

static void wait_for_the_host(P unused) { wait_until_woken(); }

/* The logging callback cannot have started, since an earlier one holds its stream up. */
FIXABLE(race_before_a_logging_callback_starts) {
    MUST(cudaLaunchHostFunc(one, wait_for_the_host, NULL));
    MUST(cudaMemsetAsync(a, 1, BYTES, one)); /* first */
    MUST(cudaLaunchHostFunc(one, log_progress, NULL));
    if (fixed) wake(NULL), order(one, two);
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two)); /* second */
    if (!fixed) wake(NULL);
    VERIFY(device_holds(b, N, ONES) && seen == 1);
}

FIXABLE(wakes_before_the_work) {
    if (!fixed) MUST(cudaLaunchHostFunc(one, wake, NULL));
    MUST(cudaMemsetAsync(a, 1, BYTES, one)); /* first */
    if (fixed) MUST(cudaLaunchHostFunc(one, wake, NULL));
    wait_until_woken();
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two)); /* second */
    VERIFY(device_holds(b, N, ONES));
}

FIXABLE(callback_after_both_accesses) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one)); /* first */
    MUST(cudaMemsetAsync(fixed ? b : a, 2, BYTES, two)); /* second */
    MUST(cudaLaunchHostFunc(one, log_progress, NULL) || cudaLaunchHostFunc(two, log_progress, NULL));
    VERIFY(device_holds(a, N, ONES) && device_holds(b, N, TWOS));
}

FIXABLE(host_reads_beside_a_logging_callback) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one));
    MUST(cudaMemcpyAsync(output, a, BYTES, TO_HOST, one)); /* first */
    MUST(cudaLaunchHostFunc(one, log_progress, NULL));
    if (fixed) MUST(cudaStreamSynchronize(one));
    VERIFY(output[9] == ONES); /* second */
}

FIXABLE(host_reads_long_after_a_logging_callback) {
    MUST(cuMemsetD32Async(a, 5, N, one));
    MUST(cuMemcpyDtoHAsync_v2(output, a, BYTES, one)); /* first */
    MUST(cuLaunchHostFunc(one, log_progress, NULL) || cuEventRecord(event, one));
    usleep(30 * 1000);
    if (fixed) MUST(cuEventSynchronize(event));
    VERIFY(output[N - 1] == 5); /* second */
}

static volatile int has_started;
static void log_slowly(P unused) { has_started = 1, usleep(20 * 1000); }

FIXABLE(host_writes_during_a_logging_callback) {
    MUST(cudaMemcpyAsync(a, input, BYTES, TO_DEVICE, one)); /* first */
    MUST(cudaLaunchHostFunc(one, log_slowly, NULL));
    while (!has_started) sched_yield();
    if (fixed) MUST(cudaStreamSynchronize(one));
    input[3] = -1; /* second */
    VERIFY(counts(fetch(a, N), N, 0, 1));
}

static void take_first_word(P unused) {
    seen = output[0]; /* second of callback_on_the_wrong_stream */
}

FIXABLE(callback_on_the_wrong_stream) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one));
    MUST(cudaMemcpyAsync(output, a, BYTES, TO_HOST, one)); /* first */
    P stream = fixed ? one : two;
    MUST(cudaLaunchHostFunc(stream, take_first_word, NULL) || cudaStreamSynchronize(stream));
    VERIFY(seen == ONES);
}

static void check_download(P unused) { seen = all_are(output, N, ONES); }

CORRECT(callback_reads_after_an_event) {
    download_ones(one);
    order(one, two);
    MUST(cudaLaunchHostFunc(two, check_download, NULL) || cudaStreamSynchronize(two));
    VERIFY(seen);
}

static void increment_all(P unused) { for (int i = 0; i < N; i++) output[i]++; }

CORRECT(callback_between_download_and_upload) {
    for (int round = 0; round < 3; round++) {
        MUST(cudaMemcpyAsync(output, a, BYTES, TO_HOST, one) || cudaLaunchHostFunc(one, increment_all, NULL));
        MUST(cudaMemcpyAsync(a, output, BYTES, TO_DEVICE, one));
    }
    VERIFY(device_holds(a, N, 3));
}

static void load_batch(P number) { for (int i = 0; i < N / 4; i++) input[i] = (long)number * N / 4 + i; }

CORRECT(callback_refills_the_staging_buffer) {
    for (long batch = 0; batch < 4; batch++) {
        MUST(cudaLaunchHostFunc(one, load_batch, (P)batch));
        MUST(cudaMemcpyAsync(a + batch * N / 4, input, BYTES / 4, TO_DEVICE, one));
    }
    VERIFY(counts(fetch(a, N), N, 0, 1));
}

static void save_download(P file) { EXPECT(fwrite(output, 1, BYTES, file) == BYTES && !fflush(file)); }

CORRECT(callback_writes_the_download_to_a_file) {
    int saved[N];
    FILE *file = tmpfile();
    download_ones(one);
    MUST(cudaLaunchHostFunc(one, save_download, file) || cudaStreamSynchronize(one));
    VERIFY(pread(fileno(file), saved, BYTES, 0) == BYTES && all_are(saved, N, ONES));
    MUST(fclose(file));
}

CORRECT(woken_host_reads_the_download) {
    download_ones(one);
    MUST(cudaLaunchHostFunc(one, wake, NULL));
    wait_until_woken();
    VERIFY(all_are(output, N, ONES));
}

CORRECT(woken_host_reuses_the_upload_buffer) {
    MUST(cudaMemcpyAsync(a, input, BYTES, TO_DEVICE, one) || cudaLaunchHostFunc(one, wake, NULL));
    wait_until_woken();
    memset(input, 0, BYTES);
    VERIFY(counts(fetch(a, N), N, 0, 1));
}

static P consume_when_woken(P unused) {
    wait_until_woken();
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two));
    return NULL;
}

CORRECT(woken_worker_queues_the_next_stage) {
    pthread_t worker = start_thread(consume_when_woken, NULL);
    MUST(cudaMemsetAsync(a, 1, BYTES, one) || cudaLaunchHostFunc(one, wake, NULL) || pthread_join(worker, NULL));
    VERIFY(device_holds(b, N, ONES));
}

static void notify(P stream, int status, P descriptor) { EXPECT(!status && write(*(int *)descriptor, "", 1) == 1); }

CORRECT(event_loop_frees_pool_memory_when_notified) {
    int ends[2];
    char byte;
    P scratch;
    MUST(pipe(ends) || cudaMallocAsync(&scratch, BYTES, one) || cudaMemsetAsync(scratch, 1, BYTES, one));
    MUST(cudaMemcpyAsync(a, scratch, BYTES, ON_DEVICE, one) || cudaStreamAddCallback(one, notify, &ends[1], 0));
    EXPECT(read(ends[0], &byte, 1) == 1);
    MUST(cudaFreeAsync(scratch, two));
    VERIFY(device_holds(a, N, ONES));
    MUST(close(ends[0]) || close(ends[1]));
}

CORRECT(poll_succeeds_once_a_later_callback_has_run) {
    download_ones(one);
    MUST(cudaEventRecord(event, one) || cudaLaunchHostFunc(one, wake, NULL));
    wait_until_woken();
    MUST(cudaEventQuery(event));
    VERIFY(all_are(output, N, ONES));
}

CORRECT(stream_is_busy_while_its_callback_runs) {
    MUST(cudaLaunchHostFunc(one, wait_for_the_host, NULL));
    for (int i = 0; i < 200; i++) EXPECT(cudaStreamQuery(one) == NOT_READY);
    wake(NULL);
    MUST(cudaStreamSynchronize(one) || cudaStreamQuery(one));
}

static void read_after_a_pause(P unused) {
    usleep(20 * 1000);
    seen = output[0]; /* second of late_callback_reads_beside_a_download */
}

FIXABLE(late_callback_reads_beside_a_download) {
    MUST(cudaMemcpyAsync(output, a, BYTES, TO_HOST, one)); /* first */
    MUST(cudaLaunchHostFunc(fixed ? one : two, read_after_a_pause, NULL) || cudaDeviceSynchronize());
}

static void write_after_a_pause(P unused) { usleep(20 * 1000), input[3] = -1; }

FIXABLE(late_callback_writes_beside_an_upload) {
    MUST(cudaMemcpyAsync(a, input, BYTES, TO_DEVICE, one)); /* first */
    MUST(cudaLaunchHostFunc(fixed ? one : two, write_after_a_pause, NULL) || cudaDeviceSynchronize());
    VERIFY(counts(fetch(a, N), N, 0, 1));
}
