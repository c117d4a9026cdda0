/* Stream capture, and launches of the graphs that it makes. */
#include "programs.h"

enum { GLOBAL = 0, RELAXED = 2 };

static void begin(void) { MUST(cudaStreamBeginCapture(one, GLOBAL)); }

/* Null if the capture was broken. */
static P end(void) {
    P graph, executable = NULL;
    int status = cudaStreamEndCapture(one, &graph);
    TRY(status);
    if (!status) MUST(cudaGraphInstantiate(&executable, graph, 0) || cudaGraphDestroy(graph));
    return executable;
}

static void launch_once(P executable) {
    if (executable) MUST(cudaGraphLaunch(executable, one) || cudaStreamSynchronize(one) || cudaGraphExecDestroy(executable));
}

FIXABLE(broken_capture) {
    MUST(cudaStreamBeginCapture(one, GLOBAL)); /* here */
    MUST(cudaMemsetAsync(a, 1, BYTES, one));
    if (!fixed) cudaStreamSynchronize(one); /* here */
    launch_once(end());
    VERIFY(device_holds(a, N, ONES));
}

FIXABLE(malloc_during_a_capture) {
    P workspace = NULL;
    MUST(cudaStreamBeginCapture(one, fixed ? RELAXED : GLOBAL)); /* here */
    MUST(cudaMemsetAsync(a, 1, BYTES, one));
    TRY(cudaMalloc(&workspace, BYTES)); /* here */
    launch_once(end());
    VERIFY(device_holds(a, N, ONES));
    MUST(cudaFree(workspace));
}

FIXABLE(legacy_stream_during_a_capture) {
    MUST(cudaStreamDestroy(one) || cudaStreamCreate(&one));
    begin();
    TRY(cudaMemsetAsync(a, 1, BYTES, fixed ? one : NULL)); /* here */
    launch_once(end());
    VERIFY(device_holds(a, N, ONES));
}

static P poll_in_the_background(P unused) {
    int mode = RELAXED;
    if (fixed) MUST(cudaThreadExchangeStreamCaptureMode(&mode));
    TRY(cudaEventQuery(event)); /* here of watchdog_polls_during_a_capture */
    return NULL;
}

FIXABLE(watchdog_polls_during_a_capture) {
    MUST(cudaEventRecord(event, two) || cudaEventSynchronize(event));
    begin();
    MUST(cudaMemsetAsync(a, 1, BYTES, one));
    on_a_thread(poll_in_the_background, NULL);
    launch_once(end());
    VERIFY(device_holds(a, N, ONES));
}

FIXABLE(branch_never_joined) {
    begin();
    order(one, two);
    MUST(cudaMemsetAsync(a, 1, BYTES, two));
    if (fixed) order(two, one);
    launch_once(end());
    VERIFY(device_holds(a, N, ONES));
}

FIXABLE(work_escapes_the_capture) {
    begin();
    MUST(cudaMemsetAsync(a, 1, BYTES, one));
    MUST(cudaMemsetAsync(b, 2, BYTES, fixed ? one : two)); /* here */
    launch_once(end());
    VERIFY(device_holds(a, N, ONES) && device_holds(b, N, TWOS));
}

FIXABLE(branches_conflict) {
    begin();
    if (!fixed) order(one, two);
    MUST(cudaMemsetAsync(a, 1, BYTES, one));
    if (fixed) order(one, two);
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two));
    order(two, one);
    launch_once(end());
    VERIFY(device_holds(b, N, ONES));
}

FIXABLE(input_uploaded_on_another_stream) {
    begin();
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, one));
    P executable = end();
    MUST(cudaMemcpyAsync(a, input, BYTES, TO_DEVICE, two)); /* first */
    if (fixed) order(two, one);
    launch_once(executable);
    VERIFY(counts(fetch(b, N), N, 0, 1));
}

/* A graph runs in the stream that launches it, and not in the one that captured it. */
FIXABLE(waits_for_the_capturing_stream) {
    begin();
    MUST(cudaMemsetAsync(a, 1, BYTES, one) || cudaMemcpyAsync(output, a, BYTES, TO_HOST, one));
    P executable = end();
    MUST(cudaGraphLaunch(executable, two) || cudaStreamSynchronize(fixed ? two : one));
    VERIFY(output[0] == ONES); /* second */
    MUST(cudaGraphExecDestroy(executable));
}

FIXABLE(parameters_rewritten_between_replays) {
    begin();
    MUST(cudaMemcpyAsync(a, input, 64, TO_DEVICE, one));
    P executable = end();
    for (int step = 1; step <= 3; step++) {
        input[0] = step; /* second */
        MUST(cudaGraphLaunch(executable, one));
        if (fixed) MUST(cudaStreamSynchronize(one));
    }
    VERIFY(device_holds(a, 1, 3));
    MUST(cudaGraphExecDestroy(executable));
}

FIXABLE(two_graphs_share_a_workspace) {
    P executables[2];
    for (int i = 0; i < 2; i++) {
        begin();
        MUST(cuMemsetD32Async(a, i + 1, N, one) || cudaMemcpyAsync(i ? c : b, a, BYTES, ON_DEVICE, one));
        executables[i] = end();
    }
    MUST(cudaGraphLaunch(executables[0], one) || cudaGraphLaunch(executables[1], fixed ? one : two));
    VERIFY(device_holds(b, N, 1) && device_holds(c, N, 2));
    MUST(cudaGraphExecDestroy(executables[0]) || cudaGraphExecDestroy(executables[1]));
}

FIXABLE(replay_copies_from_freed_memory) {
    int *scratch = device_zeros();
    begin();
    MUST(cudaMemsetAsync(scratch, 1, BYTES, one) || cudaMemcpyAsync(a, scratch, BYTES, ON_DEVICE, one));
    P executable = end();
    if (!fixed) MUST(cudaFree(scratch));
    TRY(cudaGraphLaunch(executable, one));
    VERIFY(device_holds(a, N, ONES));
    TRY(cudaGraphExecDestroy(executable));
    if (fixed) MUST(cudaFree(scratch));
}

FIXABLE(replayed_kernel_reads_freed_memory) {
    int *bias = device_zeros();
    MUST(FILL(bias, 3, N, one));
    begin();
    MUST(ADD(a, bias, 4, N, one));
    P executable = end();
    if (!fixed) MUST(cudaFree(bias));
    TRY(cudaGraphLaunch(executable, one));
    VERIFY(device_holds(a, N, 7));
    TRY(cudaGraphExecDestroy(executable));
    if (fixed) MUST(cudaFree(bias));
}

CORRECT(launches_of_one_graph_follow_each_other) {
    MUST(FILL(a, 0, N, one) || cudaStreamSynchronize(one));
    begin();
    MUST(ADD(a, a, 1, N, one));
    P executable = end();
    for (int i = 0; i < 6; i++) MUST(cudaGraphLaunch(executable, i % 2 ? one : two));
    VERIFY(device_holds(a, N, 6));
    MUST(cudaGraphExecDestroy(executable));
}

CORRECT(graph_allocates_its_own_scratch) {
    P scratch;
    begin();
    MUST(cudaMallocAsync(&scratch, BYTES, one) || cudaMemsetAsync(scratch, 1, BYTES, one));
    MUST(cudaMemcpyAsync(a, scratch, BYTES, ON_DEVICE, one) || cudaFreeAsync(scratch, one));
    P executable = end();
    MUST(cudaGraphLaunch(executable, one));
    launch_once(executable);
    VERIFY(device_holds(a, N, ONES));
}

CORRECT(captured_download_has_not_started) {
    begin();
    MUST(cudaMemsetAsync(a, 1, BYTES, one) || cudaMemcpyAsync(output, a, BYTES, TO_HOST, one));
    VERIFY(all_are(output, N, 0));
    P executable = end();
    memset(output, 2, BYTES);
    launch_once(executable);
    VERIFY(all_are(output, N, ONES));
}

static void accumulate(P total) { *(long *)total += output[N - 1]; }

CORRECT(host_node_reads_each_replays_download) {
    long total = 0;
    begin();
    MUST(cudaMemcpyAsync(output, a, BYTES, TO_HOST, one) || cudaLaunchHostFunc(one, accumulate, &total));
    P executable = end();
    for (int step = 1; step <= 3; step++) MUST(cuMemsetD32Async(a, step, N, one) || cudaGraphLaunch(executable, one));
    MUST(cudaStreamSynchronize(one) || cudaGraphExecDestroy(executable));
    VERIFY(total == 6);
}
