/* Kernels with and without bugs. Usage: kernels CASE [fixed]. Each case checks its own values. */
#include <sys/mman.h>

#include "launches.h"

static int fixed, *a, *b, *flag, *pinned;
static P one, two, event;

static void order(void) {
    MUST(cuEventRecord(event, one));
    if (fixed) MUST(cuStreamWaitEvent(two, event, 0));
}

static void finish(void) { MUST(cuCtxSynchronize()); }
static void upload(P to, P value) { MUST(cuMemcpyHtoD_v2(to, &value, sizeof value)); finish(); }

/* Holds stream one up until the host sets pinned[0]. */
static void until_set(P word) { while (!*(volatile int *)word) usleep(100); }
static void hold(void) { MUST(cuLaunchHostFunc(one, until_set, pinned)); }

static void values(void) {
    MUST(LAUNCH("count", 4, 64, one, a, (P)1));
    MUST(LAUNCH("copy", 1, 256, one, pinned, a));
    finish();
    EXPECT(word_at(a + 200) == 200 && pinned[255] == 255 && pinned[256] == 0);
}

static void plain(void) {
    MUST(LAUNCH("count", 1, 64, one, a, (P)1));
    order();
    MUST(LAUNCH("copy", 1, 32, two, b, a + 16));
}

static void indirect(void) {
    upload(flag, a + 3);
    MUST(LAUNCH("count", 1, 64, one, a, (P)1));
    order();
    MUST(LAUNCH("follow", 1, 1, two, b, flag));
}

static void variable(void) {
    MUST(LAUNCH("variables", 1, 1, one, a));
    order();
    MUST(LAUNCH("variables", 1, 1, two, b));
}

static void halves(void) {
    MUST(LAUNCH("count", 1, 64, one, a, (P)1));
    MUST(LAUNCH("count", 1, 64, two, a + (fixed ? 64 : 63), (P)1));
}

static void interleaved(void) {
    MUST(LAUNCH("count", 2, 64, one, a, (P)2));
    MUST(LAUNCH("count", 2, 32, two, a + 1, (P)(fixed ? 4L : 3L)));
}

/* So many that the checker sums them up. */
static void columns(void) {
    for (int i = 0; i < 64; i++) MUST(LAUNCH("count", 1, 16, i % 2 ? one : two, a + i, (P)64));
    MUST(LAUNCH("count", 1, 15, two, a + 64 + (fixed ? 62 : 63), (P)64));
}

static void column(void) {
    MUST(LAUNCH("count", 1, 64, one, a, (P)4));
    MUST(cudaMemcpy2DAsync(b, 4, a + (fixed ? 1 : 4), 16, 4, 32, ON_DEVICE, two));
}

static void atomics(void) {
    MUST(LAUNCH("increment", 3, 50, one, a));
    MUST(fixed ? LAUNCH("increment", 1, 7, two, a) : cuMemsetD8Async(a, 0, 4, two));
    finish();
    EXPECT(!fixed || word_at(a) == 157);
}

/* A counter is no flag, even where the host could poll it. */
static void counter_reset(void) {
    MUST(cuMemsetD8Async(b, 0, 4, one));
    order();
    MUST(LAUNCH("append", 1, 8, two, a, b));
}

static void counter_on_host(void) {
    MUST(LAUNCH("append", 1, 8, one, a, pinned));
    order();
    MUST(LAUNCH("copy", 1, 8, two, b, a));
}

/* An atomic that follows a write does not stand in for it. */
static void atomic_after_write(void) {
    MUST(cuMemsetD8Async(a, 0, 4, one));
    order();
    MUST(LAUNCH("increment", 1, 1, one, a));
    MUST(LAUNCH("increment", 1, 1, two, a));
}

/* The first kernel runs after the second, and the host has asked to free their memory by then. */
static void held_up(void) {
    hold();
    MUST(LAUNCH("count", 1, 64, one, a, (P)1));
    order();
    MUST(LAUNCH("copy", 1, 32, two, b, a));
    MUST(cuEventRecord(event, two));
    MUST(cuStreamWaitEvent(one, event, 0));
    MUST(cudaFreeAsync(a, one));
    a = NULL, pinned[0] = 1;
}

/* The host's wait comes after the launch, though before the kernel runs. */
static void waited_too_late(void) {
    MUST(cuMemsetD8Async(a, 0, 4, two));
    if (fixed) MUST(cuStreamSynchronize(two));
    hold();
    MUST(LAUNCH("count", 1, 64, one, a, (P)1));
    MUST(cuStreamSynchronize(two));
    pinned[0] = 1;
}

static void graph(void) {
    P graph, executable;
    MUST(cudaStreamBeginCapture(one, 0));
    MUST(cuEventRecord(event, one));
    MUST(cuStreamWaitEvent(two, event, 0));
    MUST(LAUNCH("increment", 1, 5, one, a));
    order();
    MUST(LAUNCH("copy", 1, 1, two, b, a));
    MUST(cuEventRecord(event, two));
    MUST(cuStreamWaitEvent(one, event, 0));
    MUST(cudaStreamEndCapture(one, &graph));
    MUST(cudaGraphInstantiate(&executable, graph, 0));
    for (int i = 0; i < 3; i++) MUST(cudaGraphLaunch(executable, one));
    finish();
    EXPECT(!fixed || word_at(b) == 15);
}

/* The kernel's stores are not the host's. */
static void pinned_reused(void) {
    MUST(cudaMemcpyAsync(a, pinned, 256, TO_DEVICE, one));
    order();
    MUST(LAUNCH("count", 1, 64, two, pinned, (P)1));
}

static void host_sets_flag(void) {
    MUST(LAUNCH("await", 1, 1, one, b, pinned + 1, pinned));
    MUST(cudaMemcpyAsync(pinned + 2, b, 4, TO_HOST, one));
    usleep(20000);
    EXPECT(cuStreamQuery(one) == 600);
    pinned[1] = 9;
    __atomic_store_n(pinned, 1, __ATOMIC_RELEASE);
    finish();
    EXPECT(pinned[2] == 9);
}

static void copy_sets_flag(void) {
    MUST(LAUNCH("await", 1, 1, one, b, a, flag));
    MUST(cuMemsetD8Async(flag, 1, 4, two));
}

static void waiter_first(void) {
    MUST(LAUNCH("await", 1, 1, one, b, a, flag));
    MUST(LAUNCH("signal", 1, 1, two, a, flag));
    MUST(cuStreamSynchronize(one));
    EXPECT(word_at(b) == 42 && word_at(a) == 42);
}

static void waiter_last(void) {
    MUST(LAUNCH("signal", 1, 1, two, a, flag));
    MUST(LAUNCH("await", 1, 1, one, b, a, flag));
    MUST(LAUNCH("copy", 1, 1, one, b, a));
}

static void kernel_sets_hosts_flag(void) {
    MUST(LAUNCH("signal", 1, 1, one, a, pinned));
    until_set(pinned);
    MUST(LAUNCH("copy", 1, 1, two, b, a));
}

/* Work that is asked for after a flag was seen cannot be ordered by it. */
static void race_after_flag(void) {
    waiter_first();
    finish();
    plain();
}

static void never_set(void) {
    MUST(LAUNCH("await", 1, 1, one, b, a, flag));
    EXPECT(cuStreamSynchronize(one) == 702);
    exit(0);
}

static void never_waited_for(void) {
    MUST(LAUNCH("await", 1, 1, one, b, a, flag));
    MUST(cuMemsetD8Async(a + 9, 0, 4, two));
    MUST(cuMemsetD8Async(a + 9, 0, 4, NULL));
    exit(0);
}

/* The launch works, and every call fails from the next wait on. */
static void writes_to(P address, int error) {
    P out;
    MUST(LAUNCH("count", 2, 32, NULL, address, (P)1));
    EXPECT(cuCtxSynchronize() == (fixed ? 0 : error));
    if (fixed) return;
    EXPECT(cuMemAlloc_v2(&out, 4) == error);
    exit(0);
}

static void overrun(void) { writes_to(a + 1024 - (fixed ? 64 : 40), 700); }
static void underrun(void) { writes_to(b - !fixed, 700); }
static void misaligned(void) { writes_to((char *)a + (fixed ? 4 : 2), 716); }
static void null(void) { writes_to(fixed ? a : NULL, 700); }

static void pageable(void) {
    static int host[64];
    if (fixed) MUST(cudaHostRegister(host, sizeof host, 0));
    writes_to(host, 700);
    EXPECT(host[63] == 63);
    MUST(cudaHostUnregister(host));
}

static void freed(void) {
    P stale = a;
    if (!fixed) MUST(cuMemFree_v2(a));
    writes_to(stale, 700);
}

/* The bytes are still there, as the free is held up. */
static void freed_later(void) {
    hold();
    if (!fixed) MUST(cudaFreeAsync(a, one));
    MUST(LAUNCH("count", 1, 1, two, a, (P)1));
    pinned[0] = 1;
    EXPECT(cuCtxSynchronize() == (fixed ? 0 : 700));
    if (!fixed) exit(0);
}

static void unmapped_meanwhile(void) {
    int *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(cudaHostRegister(page, 4096, 0));
    MUST(LAUNCH("await", 1, 1, one, page, a, pinned));
    if (!fixed) munmap(page, 4096);
    pinned[0] = 1;
    EXPECT(cuCtxSynchronize() == (fixed ? 0 : 700));
    if (!fixed) exit(0);
    MUST(cudaHostUnregister(page));
}

static void peer(void) {
    MUST(cudaSetDevice(1));
    load();
    if (fixed) MUST(cudaDeviceEnablePeerAccess(0, 0));
    writes_to(a, 700);
    MUST(cudaSetDevice(0));
}

static void peers_pool(void) {
    P pool, pooled;
    struct { int kind, device, flags; } access = {1, 1, 3};
    MUST(cudaMallocAsync(&pooled, 256, NULL));
    MUST(cudaDeviceGetDefaultMemPool(&pool, 0));
    finish();
    MUST(cudaSetDevice(1));
    load();
    MUST(cudaDeviceEnablePeerAccess(0, 0));
    if (fixed) MUST(cudaMemPoolSetAccess(pool, &access, 1));
    writes_to(pooled, 700);
    MUST(cudaSetDevice(0));
    MUST(cudaFree(pooled));
}

static void heap(void) {
    MUST(LAUNCH("allocates", 1, 1, one, pinned, (P)256));
    if (!fixed) MUST(LAUNCH("frees", 1, 1, one, pinned));
    finish();
    writes_to(*(P *)pinned, 700);
}

static void shared(void) {
    MUST(LAUNCH("roomy", 1, 1, one, a, (P)(fixed ? 0L : 60000L)));
    EXPECT(cuCtxSynchronize() == (fixed ? 0 : 700));
    if (!fixed) exit(0);
}

static void refused(const void *image, P stream) {
    const char *text;
    MUST(cuModuleLoadData(&module, image));
    int status = LAUNCH("odd", 1, 1, stream);
    pinned[0] = 1;
    EXPECT(status == 209 || cuCtxSynchronize() == 209);
    MUST(cuGetErrorString(209, &text));
    puts(text);
    load(), values();
}

#define ODD_PTX ".version 8.0\n.target sm_75\n.address_size 64\n.visible .entry odd() { frobnicate.b32; ret; }\n"
static void no_ptx(void) { refused("\177ELF", one); }
static void odd_instruction(void) { refused(ODD_PTX, one); }
static void odd_instruction_later(void) { hold(), refused(ODD_PTX, one); }

static void printing(void) {
    MUST(LAUNCH("prints", 1, 2, one, (P)5));
    MUST(cudaGetLastError());
    puts("launched");
    finish();
    puts("finished");
}

/* What nvcc writes for `__constant__` and `__managed__`, in a program linked with `-rdc`. */
static void registered(void) {
    static char host_kernel;
    static int factor[2], *managed, hundred[2] = {0, 100};
    static struct { uint64_t magic, size, header[8]; char text[1 << 16]; } part =
        {0x00100001ba55ed50, 64 + sizeof part.text, {1 | 64L << 32, sizeof part.text, 0, 75L << 32}};
    static P parts[] = {&part, NULL};
    static struct { int magic, version; P linked, *parts; } wrapper = {0x466243b1, 2, NULL, parts};
    EXPECT(fread(part.text, 1, sizeof part.text, fopen(kernels_file(), "r")) > 0);
    P image = __cudaRegisterFatBinary(&wrapper);
    __cudaRegisterFunction(image, &host_kernel, "variables", "variables");
    __cudaRegisterVar(image, factor, "factor", "factor", 0, sizeof factor);
    __cudaRegisterManagedVar(image, &managed, "managed", "managed", 0, 4);
    EXPECT(__cudaInitModule(image) && *managed == 7);
    MUST(cudaMemcpyToSymbol(factor, hundred, sizeof hundred, 0, TO_DEVICE));
    MUST(cudaLaunchKernel(&host_kernel, (Dim3){1, 1, 1}, (Dim3){1, 1, 1}, (P[]){&a}, 0, NULL));
    EXPECT(word_at(a) == 2007 && *managed == 8);
    MUST(cudaMemcpyToSymbol(managed, hundred + 1, 4, 0, TO_DEVICE));
    MUST(cudaSetDevice(1));
    MUST(cudaLaunchKernel(&host_kernel, (Dim3){1, 1, 1}, (Dim3){1, 1, 1}, (P[]){&pinned}, 0, NULL));
    finish();
    /* The other device has constants of its own, and the same managed variable. */
    EXPECT(*pinned == 200);
    MUST(cudaSetDevice(0));
}

#define CASE(name) if (!strcmp(arguments[1], #name)) name(), found = 1

int main(int count, char **arguments) {
    int found = 0;
    fixed = count > 2;
    alarm(60);
    load();
    MUST(cuStreamCreate(&one, 1) || cuStreamCreate(&two, 1) || cuEventCreate(&event, 2));
    MUST(cudaMalloc((P *)&a, 4096) || cudaMalloc((P *)&b, 4096) || cudaMalloc((P *)&flag, 8));
    MUST(cudaMallocHost((P *)&pinned, 4096));
    CASE(values); CASE(plain); CASE(indirect); CASE(variable); CASE(halves); CASE(interleaved); CASE(column);
    CASE(columns); CASE(counter_reset); CASE(counter_on_host);
    CASE(atomics); CASE(atomic_after_write); CASE(held_up); CASE(waited_too_late); CASE(graph); CASE(pinned_reused);
    CASE(host_sets_flag); CASE(copy_sets_flag); CASE(waiter_first); CASE(waiter_last); CASE(kernel_sets_hosts_flag);
    CASE(race_after_flag); CASE(never_set); CASE(never_waited_for);
    CASE(overrun); CASE(underrun); CASE(misaligned); CASE(null); CASE(pageable); CASE(freed); CASE(freed_later);
    CASE(unmapped_meanwhile); CASE(peer); CASE(peers_pool); CASE(heap); CASE(shared);
    CASE(no_ptx); CASE(odd_instruction); CASE(odd_instruction_later); CASE(printing); CASE(registered);
    EXPECT(found);
    finish();
    MUST(cudaFree(a) || cudaFree(b) || cudaFree(flag) || cudaFreeHost(pinned));
    MUST(cuStreamDestroy_v2(one) || cuStreamDestroy_v2(two) || cuEventDestroy_v2(event));
}
