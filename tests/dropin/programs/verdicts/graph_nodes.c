/* Graphs that are built node by node. */
#include "programs.h"

int cudaGraphCreate(P *, unsigned), cudaGraphAddMemsetNode(P *, P, P *, size_t, P), cudaGraphExecUpdate(P, P, P);
int cudaGraphAddMemcpyNode1D(P *, P, P *, size_t, P, P, size_t, int), cudaGraphAddChildGraphNode(P *, P, P *, size_t, P);
int cudaGraphAddEventRecordNode(P *, P, P *, size_t, P), cudaGraphAddEventWaitNode(P *, P, P *, size_t, P);
int cudaGraphAddMemAllocNode(P *, P, P *, size_t, P), cudaGraphAddMemFreeNode(P *, P, P *, size_t, P);
int cudaGraphAddKernelNode(P *, P, P *, size_t, P), cudaGraphExecMemsetNodeSetParams(P, P, P);
int cudaGraphNodeSetEnabled(P, P, unsigned), cudaEventRecordWithFlags(P, P, unsigned);

typedef struct { P to; size_t pitch; unsigned value, element_size; size_t width, height; } Memset;
#define ONE_ROW(to, value, count) &(Memset){to, 0, value, sizeof(int), count, 1}

static P new_graph(void) {
    P graph;
    MUST(cudaGraphCreate(&graph, 0));
    return graph;
}

/* `after` is a node, or null. */
static P fill_node(P graph, P after, int *to, int value, int count) {
    P node;
    MUST(cudaGraphAddMemsetNode(&node, graph, &after, !!after, ONE_ROW(to, value, count)));
    return node;
}

static P copy_node(P graph, P after, int *to, int *from) {
    P node;
    MUST(cudaGraphAddMemcpyNode1D(&node, graph, &after, !!after, to, from, BYTES, INFERRED));
    return node;
}

static P instantiate(P graph) {
    P executable;
    MUST(cudaGraphInstantiate(&executable, graph, 0));
    return executable;
}

static void finish(P executable, P graph) {
    TRY(cudaDeviceSynchronize() || cudaGraphExecDestroy(executable) || cudaGraphDestroy(graph));
}

static void run_once(P graph) {
    P executable = instantiate(graph);
    MUST(cudaGraphLaunch(executable, one));
    finish(executable, graph);
}

FIXABLE(missing_edge) {
    P graph = new_graph(), filled = fill_node(graph, NULL, a, 5, N);
    copy_node(graph, fixed ? filled : NULL, b, a);
    run_once(graph);
    VERIFY(device_holds(b, N, 5));
}

FIXABLE(kernel_node_without_its_edge) {
    P graph = new_graph(), filled = fill_node(graph, NULL, a, 3, N), node;
    struct { P function; Dim3 grid, block; unsigned shared; P *arguments, *extra; } launch = {
        kernel("add_value"), {N / 256, 1, 1}, {256, 1, 1}, 0, (P[]){&b, &a, &(int){4}, &(int){N}}, NULL};
    MUST(cudaGraphAddKernelNode(&node, graph, &filled, fixed, &launch));
    run_once(graph);
    VERIFY(device_holds(b, N, 7));
}

FIXABLE(child_graphs_side_by_side) {
    P graph = new_graph(), producer = new_graph(), consumer = new_graph(), first, second;
    fill_node(producer, NULL, c, 1, N), fill_node(producer, NULL, a, 5, N), copy_node(consumer, NULL, b, a);
    MUST(cudaGraphAddChildGraphNode(&first, graph, NULL, 0, producer));
    MUST(cudaGraphAddChildGraphNode(&second, graph, &first, fixed, consumer));
    MUST(cudaGraphDestroy(producer) || cudaGraphDestroy(consumer));
    run_once(graph);
    VERIFY(device_holds(b, N, 5));
}

FIXABLE(event_node_before_the_work) {
    P graph = new_graph(), filled = fill_node(graph, NULL, a, 5, N), node;
    MUST(cudaGraphAddEventRecordNode(&node, graph, &filled, fixed, event));
    P executable = instantiate(graph);
    MUST(cudaGraphLaunch(executable, one)); /* first */
    MUST(cudaStreamWaitEvent(two, event, 0));
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two)); /* second */
    VERIFY(device_holds(b, N, 5));
    finish(executable, graph);
}

FIXABLE(event_recorded_after_the_launch_that_waits) {
    P graph = new_graph(), waited;
    MUST(cudaGraphAddEventWaitNode(&waited, graph, NULL, 0, event));
    copy_node(graph, waited, b, a);
    P executable = instantiate(graph);
    MUST(cudaMemsetAsync(a, 1, BYTES, two)); /* first */
    if (fixed) MUST(cudaEventRecord(event, two));
    MUST(cudaGraphLaunch(executable, one)); /* second */
    MUST(cudaEventRecord(event, two));
    VERIFY(device_holds(b, N, ONES));
    finish(executable, graph);
}

FIXABLE(external_record_too_early_in_a_capture) {
    enum { EXTERNAL = 1 };
    P graph;
    MUST(cudaStreamBeginCapture(one, 0));
    if (!fixed) MUST(cudaEventRecordWithFlags(event, one, EXTERNAL));
    MUST(cudaMemsetAsync(a, 1, BYTES, one));
    if (fixed) MUST(cudaEventRecordWithFlags(event, one, EXTERNAL));
    MUST(cudaStreamEndCapture(one, &graph));
    P executable = instantiate(graph);
    MUST(cudaGraphLaunch(executable, one) || cudaStreamWaitEvent(two, event, 0));
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two)); /* second */
    VERIFY(device_holds(b, N, ONES));
    finish(executable, graph);
}

FIXABLE(free_node_beside_a_user) {
    struct { int properties[22]; P access; size_t access_count, size; int *address; } scratch = {{1, 0, 1}, .size = BYTES};
    P graph = new_graph(), made, freed;
    MUST(cudaGraphAddMemAllocNode(&made, graph, NULL, 0, &scratch));
    P filled = fill_node(graph, made, scratch.address, 5, N), copied = copy_node(graph, filled, a, scratch.address);
    MUST(cudaGraphAddMemFreeNode(&freed, graph, fixed ? &copied : &filled, 1, scratch.address));
    run_once(graph);
    VERIFY(device_holds(a, N, 5));
}

FIXABLE(new_parameters_make_branches_overlap) {
    P graph = new_graph(), low = fill_node(graph, NULL, a, 1, N / 4);
    fill_node(graph, NULL, a + N / 2, 2, N / 2);
    P executable = instantiate(graph);
    MUST(cudaGraphExecMemsetNodeSetParams(executable, low, ONE_ROW(a, 1, N / 2 + !fixed)));
    MUST(cudaGraphLaunch(executable, one));
    VERIFY(device_holds(a, N / 2, 1) && device_holds(a + N / 2, N / 2, 2));
    finish(executable, graph);
}

FIXABLE(no_update_after_a_buffer_moved) {
    int *old = device_zeros();
    P graph = new_graph(), newer = new_graph(), result[3];
    copy_node(graph, fill_node(graph, NULL, old, 5, N), b, old);
    copy_node(newer, fill_node(newer, NULL, a, 5, N), b, a);
    P executable = instantiate(graph);
    MUST(cudaFree(old));
    if (fixed) MUST(cudaGraphExecUpdate(executable, newer, result));
    TRY(cudaGraphLaunch(executable, one)); /* here */
    VERIFY(device_holds(b, N, 5));
    finish(executable, graph);
    MUST(cudaGraphDestroy(newer));
}

CORRECT(disabled_node_touches_nothing) {
    P graph = new_graph(), unused = fill_node(graph, NULL, a, 1, N);
    fill_node(graph, NULL, a, 2, N);
    P executable = instantiate(graph);
    MUST(cudaGraphNodeSetEnabled(executable, unused, 0) || cudaGraphLaunch(executable, one));
    VERIFY(device_holds(a, N, 2));
    finish(executable, graph);
}

CORRECT(wide_graph_launched_often_without_a_wait) {
    P graph = new_graph();
    for (int i = 0; i < 100; i++) fill_node(graph, NULL, a + i, i, 1);
    P executable = instantiate(graph);
    for (int i = 0; i < 10; i++) MUST(cudaGraphLaunch(executable, i % 2 ? one : two));
    VERIFY(counts(fetch(a, 100), 100, 0, 1));
    finish(executable, graph);
}

WRONG(kernel_after_the_free_node) {
    struct { int properties[22]; P access; size_t access_count, size; int *address; } scratch = {{1, 0, 1}, .size = BYTES};
    P graph = new_graph(), made, freed;
    MUST(cudaGraphAddMemAllocNode(&made, graph, NULL, 0, &scratch));
    MUST(cudaGraphAddMemFreeNode(&freed, graph, &made, 1, scratch.address));
    P executable = instantiate(graph);
    MUST(cudaGraphLaunch(executable, one));
    MUST(FILL(scratch.address, 7, N, one)); /* here */
    finish(executable, graph);
}

WRONG(each_node_names_its_line) {
    P graph = new_graph(), node;
    MUST(cudaGraphAddMemsetNode(&node, graph, NULL, 0, ONE_ROW(a, 1, N))); /* first */
    MUST(cudaGraphAddMemsetNode(&node, graph, NULL, 0, ONE_ROW(a, 2, N))); /* second */
    run_once(graph);
}

WRONG(destroyed_while_its_child_is_captured) {
    int cudaGraphChildGraphNodeGetGraph(P, P *), cudaStreamBeginCaptureToGraph(P, P, P, P, size_t, int);
    P graph = new_graph(), inner = new_graph(), node, child;
    MUST(cudaGraphAddChildGraphNode(&node, graph, NULL, 0, inner) || cudaGraphChildGraphNodeGetGraph(node, &child));
    MUST(cudaStreamBeginCaptureToGraph(one, child, NULL, NULL, 0, 2));
    EXPECT(cudaGraphDestroy(graph) == INVALID_VALUE);
    MUST(cudaMemsetAsync(a, 1, BYTES, one) || cudaStreamEndCapture(one, &child));
}
