/* Queries of streams and events. A busy GPU answers not-ready. */
#include "programs.h"

static double started;

static double milliseconds(void) {
    struct timespec now;
    MUST(clock_gettime(CLOCK_MONOTONIC, &now));
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

/* The mock lets a poll succeed after a pause, so a wrong program that the machine held up is run again. */
static int unless_stalled(int status, double pause) {
    EXPECT(!status || status == NOT_READY);
    if (!status && !fixed && milliseconds() - started >= pause) exit(STALLED);
    return status;
}

enum { IDLE_PAUSE = 100, REPEAT_PAUSE = 5 };

/* Counts a poll that failed. Only the mock promises how many can. */
static void not_ready(int status, int *polls, int most) {
    EXPECT(status == NOT_READY);
    EXPECT(++*polls < most || !dlsym(RTLD_DEFAULT, "ctxcheck_mock_version"));
}

static void download_ones(P stream) {
    MUST(cudaMemsetAsync(a, 1, BYTES, stream) || cudaMemcpyAsync(output, a, BYTES, TO_HOST, stream));
}

FIXABLE(event_query_ignored) {
    started = milliseconds();
    MUST(cudaMemsetAsync(a, 1, BYTES, one)); /* first */
    MUST(cudaEventRecord(event, one));
    if (unless_stalled(cudaEventQuery(event), IDLE_PAUSE) && fixed) MUST(cudaEventSynchronize(event));
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two)); /* second */
    VERIFY(device_holds(b, N, ONES));
}

FIXABLE(stream_query_in_place_of_a_wait) {
    started = milliseconds();
    MUST(cuMemsetD32Async(a, 5, N, one));
    MUST(cuMemcpyDtoHAsync_v2(output, a, BYTES, one)); /* first */
    while (unless_stalled(cuStreamQuery(one), IDLE_PAUSE) && fixed) {}
    VERIFY(output[0] == 5); /* second */
}

FIXABLE(elapsed_time_in_place_of_a_wait) {
    P begin, end;
    float elapsed = -1;
    MUST(cudaEventCreate(&begin) || cudaEventCreate(&end));
    started = milliseconds();
    MUST(cudaEventRecord(begin, one));
    MUST(cudaMemsetAsync(a, 1, BYTES, one)); /* first */
    MUST(cudaEventRecord(end, one));
    if (fixed) MUST(cudaEventSynchronize(end));
    unless_stalled(cudaEventElapsedTime(&elapsed, begin, end), IDLE_PAUSE);
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two)); /* second */
    VERIFY(elapsed >= 0 && device_holds(b, N, ONES));
    MUST(cudaEventDestroy(begin) || cudaEventDestroy(end));
}

FIXABLE(gives_up_after_three_polls) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one)); /* first */
    started = milliseconds();
    MUST(cudaMemsetAsync(c, 0, BYTES, one) || cudaEventRecord(event, one));
    int status = NOT_READY;
    for (int i = 0; i < 3 && status; i++) status = unless_stalled(cuEventQuery(event), REPEAT_PAUSE);
    if (status && fixed) MUST(cudaStreamWaitEvent(two, event, 0));
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two)); /* second */
    VERIFY(device_holds(b, N, ONES));
}

/* An allocator's poll for another block happens to cover this one, if the GPU is fast. */
FIXABLE(allocator_poll_hides_a_missing_wait) {
    started = milliseconds();
    MUST(cudaMemsetAsync(a, 1, BYTES, one)); /* first */
    MUST(cudaMemsetAsync(c, 0, BYTES, one) || cudaEventRecord(event, one));
    int *block = unless_stalled(cudaEventQuery(event), IDLE_PAUSE) ? b : c;
    if (fixed) order(one, two);
    MUST(cudaMemcpyAsync(block, a, BYTES, ON_DEVICE, two)); /* second */
    VERIFY(device_holds(block, N, ONES));
}

FIXABLE(loop_condition_inverted) {
    started = milliseconds();
    MUST(cudaMemcpyAsync(a, input, BYTES, TO_DEVICE, one)); /* first */
    if (fixed) while (cudaStreamQuery(one) == NOT_READY) sched_yield();
    else for (int i = 0; i < 1000 && !unless_stalled(cudaStreamQuery(one), IDLE_PAUSE); i++) sched_yield();
    input[0] = -1; /* second */
    VERIFY(counts(fetch(a, N), N, 0, 1));
}

FIXABLE(polls_the_previous_batch) {
    P done[] = {new_event(), new_event()};
    MUST(cudaMemsetAsync(a, 1, BYTES, one) || cudaEventRecord(done[0], one));
    MUST(cudaMemsetAsync(b, 2, BYTES, one)); /* first */
    MUST(cudaEventRecord(done[1], one));
    while (cudaEventQuery(done[fixed]) == NOT_READY) {}
    MUST(cudaMemcpyAsync(c, b, BYTES, ON_DEVICE, two)); /* second */
    VERIFY(device_holds(c, N, TWOS));
    MUST(cudaEventDestroy(done[0]) || cudaEventDestroy(done[1]));
}

FIXABLE(polls_an_event_that_was_never_recorded) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one)); /* first */
    if (fixed) MUST(cudaEventRecord(event, one));
    while (cudaEventQuery(event) == NOT_READY) {}
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two)); /* second */
    VERIFY(device_holds(b, N, ONES));
}

FIXABLE(sleep_in_place_of_a_wait) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one)); /* first */
    do usleep(120 * 1000); while (fixed && cudaStreamQuery(one) == NOT_READY);
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two)); /* second */
    VERIFY(device_holds(b, N, ONES));
}

CORRECT(spin_on_an_event) {
    int status, polls = 0;
    download_ones(one);
    MUST(cudaEventRecord(event, one));
    while ((status = cudaEventQuery(event))) not_ready(status, &polls, 16);
    VERIFY(all_are(output, N, ONES));
}

CORRECT(sleep_between_polls) {
    int status, polls = 0;
    download_ones(one);
    while ((status = cuStreamQuery(one))) not_ready(status, &polls, 2), usleep(10 * 1000);
    VERIFY(all_are(output, N, ONES));
}

CORRECT(poll_after_a_long_pause) {
    download_ones(one);
    usleep(250 * 1000);
    MUST(cudaStreamQuery(one));
    VERIFY(all_are(output, N, ONES));
}

CORRECT(poll_of_work_that_was_waited_for) {
    download_ones(one);
    MUST(cudaEventRecord(event, one) || cudaStreamWaitEvent(two, event, 0) || cudaMemsetAsync(b, 0, BYTES, two));
    MUST(cudaStreamSynchronize(two) || cudaEventQuery(event) || cudaStreamQuery(two));
    VERIFY(all_are(output, N, ONES));
}

CORRECT(poll_of_an_idle_stream) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one) || cudaStreamQuery(two) || cudaEventQuery(event));
    VERIFY(device_holds(a, N, ONES));
}

CORRECT(queues_more_work_between_polls) {
    int status, polls = 0;
    download_ones(one);
    MUST(cudaEventRecord(event, one));
    while ((status = cudaEventQuery(event))) {
        not_ready(status, &polls, 100);
        MUST(cudaMemsetAsync(b, 2, BYTES, two));
    }
    VERIFY(all_are(output, N, ONES));
}

CORRECT(takes_whichever_finishes_first) {
    enum { JOBS = 4, PART = N / JOBS };
    P streams[JOBS];
    int polls[JOBS] = {0};
    for (int i = 0; i < JOBS; i++) {
        streams[i] = new_stream();
        MUST(cuMemsetD32Async(a + i * PART, i + 1, PART, streams[i]));
        MUST(cudaMemcpyAsync(output + i * PART, a + i * PART, BYTES / JOBS, TO_HOST, streams[i]));
    }
    for (int i = 0, left = JOBS; left; i = (i + 1) % JOBS) {
        if (!streams[i]) continue;
        int status = cudaStreamQuery(streams[i]);
        if (status) { not_ready(status, &polls[i], 100); continue; }
        VERIFY(all_are(output + i * PART, PART, i + 1));
        MUST(cudaStreamDestroy(streams[i]));
        streams[i] = NULL, left--;
    }
}

static P watch_the_event(P unused) {
    while (cudaEventQuery(event) == NOT_READY) usleep(200);
    return NULL;
}

CORRECT(watchdog_thread_polls) {
    download_ones(one);
    MUST(cudaEventRecord(event, one));
    on_a_thread(watch_the_event, NULL);
    VERIFY(all_are(output, N, ONES));
}

CORRECT(spin_on_elapsed_time) {
    P begin, end;
    float elapsed = -1;
    int status, polls = 0;
    MUST(cudaEventCreate(&begin) || cudaEventCreate(&end) || cudaEventRecord(begin, one));
    download_ones(one);
    MUST(cudaEventRecord(end, one));
    while ((status = cudaEventElapsedTime(&elapsed, begin, end))) not_ready(status, &polls, 100);
    VERIFY(elapsed >= 0 && all_are(output, N, ONES));
    MUST(cudaEventDestroy(begin) || cudaEventDestroy(end));
}

CORRECT(not_ready_is_not_the_last_error) {
    download_ones(one);
    while (cudaStreamQuery(one) == NOT_READY) MUST(cudaGetLastError());
    VERIFY(all_are(output, N, ONES));
}

CORRECT(staging_slots_recycled_by_polls) {
    enum { SLOTS = 4, BATCHES = 32, WORDS = N / BATCHES };
    P free_again[SLOTS];
    for (int i = 0; i < SLOTS; i++) free_again[i] = new_event();
    for (int batch = 0, slot = 0; batch < BATCHES; batch++) {
        while (cudaEventQuery(free_again[slot]) == NOT_READY) slot = (slot + 1) % SLOTS;
        int *staging = output + slot * WORDS;
        for (int i = 0; i < WORDS; i++) staging[i] = batch * WORDS + i;
        MUST(cudaMemcpyAsync(a + batch * WORDS, staging, BYTES / BATCHES, TO_DEVICE, one));
        MUST(cudaEventRecord(free_again[slot], one));
    }
    VERIFY(counts(fetch(a, N), N, 0, 1));
    for (int i = 0; i < SLOTS; i++) MUST(cudaEventDestroy(free_again[i]));
}
