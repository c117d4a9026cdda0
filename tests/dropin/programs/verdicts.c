/* Programs that must not end in a bare "ok", beside their correct forms. Usage: verdicts CASE [fixed]. */
#include <dlfcn.h>

#include "launches.h"

int cuStreamWaitValue32_v2(P, P, unsigned, unsigned), cuMemPrefetchAsync(P, size_t, int, P);

static int fixed;
static P a, one, two;

static void on_gpu1(void) {
    MUST(cudaSetDevice(1));
    load();
    if (fixed) MUST(cudaDeviceEnablePeerAccess(0, 0));
}

static void writes_to(P address) {
    MUST(LAUNCH("count", 1, 32, NULL, address, (P)1));
    MUST(cuCtxSynchronize() || cudaSetDevice(0));
}

static void peer(void) { on_gpu1(), writes_to(a); }

static void peer_declared(void) {
    int (*declare)(int, P, size_t, P) = dlsym(RTLD_DEFAULT, "ctxcheck_declare");
    on_gpu1();
    MUST(declare(2, a, 128, NULL));
    writes_to(a);
}

static void pageable(void) {
    int host[32];
    if (fixed) MUST(cudaHostRegister(host, sizeof host, 0));
    writes_to(host);
    if (fixed) MUST(cudaHostUnregister(host));
}

static P allocate(P context) {
    P memory;
    if (fixed) MUST(cuCtxSetCurrent(context));
    if (!cuMemAlloc_v2(&memory, 4)) MUST(cuMemFree_v2(memory));
    return NULL;
}

static void no_context(void) {
    P context;
    pthread_t thread;
    MUST(cuCtxGetCurrent(&context) || pthread_create(&thread, NULL, allocate, context) || pthread_join(thread, NULL));
}

static void broken_capture(void) {
    P graph;
    MUST(cudaStreamBeginCapture(one, 0));
    if (!fixed) cudaStreamSynchronize(one);
    if (!cudaStreamEndCapture(one, &graph)) MUST(cudaGraphDestroy(graph));
}

static void unmodelled_wait(void) {
    MUST(cuMemsetD8Async(a, 1, 8, one));
    cuStreamWaitValue32_v2(two, a, 1, 0);
    MUST(cuMemsetD8Async(a, 2, 8, two));
}

/* The streams are blocking, so work on the legacy stream comes between them. */
static void prefetch(void) {
    P managed;
    MUST(cudaMallocManaged(&managed, 8, 1) || cuMemsetD8Async(a, 1, 8, one));
    if (fixed) MUST(cuMemPrefetchAsync(managed, 8, 0, NULL));
    MUST(cuMemsetD8Async(a, 2, 8, two) || cudaFree(managed));
}

static void third_device(void) {
    P on[2], apart;
    for (int i = 0; i < 2; i++) MUST(cudaSetDevice(i + 1) || cudaMalloc(&on[i], 8));
    MUST(cudaSetDevice(0) || cuStreamCreate(&apart, 1) || cuMemsetD8Async(a, 1, 8, apart));
    if (fixed) MUST(cudaMemcpyPeer(on[0], 1, on[1], 2, 8));
    MUST(cuMemsetD8Async(a, 2, 8, two));
    MUST(cudaFree(on[0]) || cudaFree(on[1]) || cuStreamDestroy_v2(apart));
}

static void no_exit_handlers(void) { MUST(cuMemsetD8Async(a, 1, 8, one)); if (!fixed) _exit(0); }

/* Before the driver starts, so that the child may use it. */
static void leave_a_child(void) {
    int ready[2];
    char byte;
    MUST(pipe(ready));
    if (fork()) exit(close(ready[1]) || read(ready[0], &byte, 1) != 1);
    close(1), close(2);
    MUST(cudaMalloc(&a, 8) || cudaMemsetAsync(a, 0, 8, NULL) || write(ready[1], "", 1) != 1);
    sleep(20);
    _exit(0);
}

#define CASE(name) if (!strcmp(arguments[1], #name)) name(), found = 1

int main(int count, char **arguments) {
    int found = 0;
    fixed = count > 2;
    CASE(leave_a_child);
    if (!strcmp(arguments[1], "nothing_worked")) return cuInit(0) || !cuMemAlloc_v2(&a, 8);
    load();
    MUST(cuStreamCreate(&one, 0) || cuStreamCreate(&two, 0) || cudaMalloc(&a, 4096));
    CASE(peer); CASE(peer_declared); CASE(pageable); CASE(no_context); CASE(broken_capture);
    CASE(unmodelled_wait); CASE(prefetch); CASE(third_device); CASE(no_exit_handlers);
    EXPECT(found);
    MUST(cudaFree(a) || cuStreamDestroy_v2(one) || cuStreamDestroy_v2(two));
}
