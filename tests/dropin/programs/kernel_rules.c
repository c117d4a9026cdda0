/* Prints how launches behave, and what a kernel's failure leaves behind. kernel_rules.txt holds what
   a real GPU printed. Each case has a process of its own.
   To record: cc kernel_rules.c -lcuda -lcudart && ./a.out */
#include <sys/stat.h>

#include "launches.h"

#define SHOW(label, value) dprintf(report, "  %s: %ld\n", label, (long)(value))
#define TRY(call) SHOW(#call, call)
/* The status, then the value if there is one. */
#define READ(call, value) do { int status = (call); \
    dprintf(report, status ? "  %s: %d\n" : "  %s: %d, %ld\n", #call, status, (long)(value)); } while (0)
#define HEADER(target) ".version 8.0\n.target " target "\n.address_size 64\n"

static P stream, event, memory, pinned, out, other;
static size_t size, offset;
static unsigned flags;
static int report, number, grid;

static void set_up(void) {
    load();
    MUST(cuStreamCreate(&stream, 1));
    MUST(cuEventCreate(&event, 0));
    MUST(cuMemAlloc_v2(&memory, 4096));
    MUST(cuMemHostAlloc(&pinned, 4096, 0));
}

/* All but the count of registers, which only a compiler knows. */
static void show_attributes(const char *name, P kernel) {
    dprintf(report, "  %s:", name);
    for (int attribute = 0; attribute < 16; attribute++)
        if (attribute != 4 && !cuFuncGetAttribute(&number, attribute, kernel)) dprintf(report, " %d", number);
    dprintf(report, "\n");
}

static P only_kernel(const char *text) {
    MUST(cuModuleLoadData(&other, text));
    MUST(cuModuleGetFunction(&out, other, "k"));
    return out;
}

static int shaped(P kernel, unsigned x, unsigned y, unsigned shared) {
    long zero = 0;
    return cuLaunchKernel(kernel, 1, 1, 1, x, y, 1, shared, NULL, (P[]){&memory, &zero}, NULL);
}

static void attributes(void) {
    const char *name;
    set_up();
    P at_most = function("at_most"), exactly = function("exactly"), roomy = function("roomy");
    show_attributes("at_most", at_most), show_attributes("exactly", exactly), show_attributes("roomy", roomy);
    show_attributes("sm_90a", only_kernel(HEADER("sm_90a") ".visible .entry k() { ret; }"));
    TRY(shaped(at_most, 128, 1, 0)), TRY(shaped(at_most, 129, 1, 0));
    TRY(shaped(exactly, 64, 2, 0)), TRY(shaped(exactly, 128, 1, 0)), TRY(shaped(exactly, 64, 1, 0));
    TRY(shaped(exactly, 1, 1, 0)), TRY(shaped(exactly, 64, 4, 0));
    TRY(shaped(roomy, 1, 1, 29152)), TRY(shaped(roomy, 1, 1, 29153));
    READ(cuOccupancyMaxActiveBlocksPerMultiprocessor(&number, roomy, 32, 0), number);
    READ(cuOccupancyMaxActiveBlocksPerMultiprocessor(&number, roomy, 32, 3900), number);
    READ(cuOccupancyMaxActiveBlocksPerMultiprocessor(&number, roomy, 32, 2300), number);
    READ(cuOccupancyMaxActiveBlocksPerMultiprocessor(&number, roomy, 32, 40000), number);
    READ(cuOccupancyMaxActiveBlocksPerMultiprocessor(&number, at_most, 256, 0), number);
    READ(cuOccupancyMaxPotentialBlockSize(&grid, &number, at_most, NULL, 0, 0), grid * 10000L + number);
    READ(cuOccupancyMaxPotentialBlockSize(&grid, &number, exactly, NULL, 0, 0), grid * 10000L + number);
    TRY(cuFuncSetAttribute(roomy, 8, 212449)), TRY(cuFuncSetAttribute(roomy, 8, 212448));
    TRY(shaped(roomy, 1, 1, 212448));
    READ(cuFuncGetName(&name, roomy), strcmp(name, "roomy"));
    READ(cuFuncGetParamInfo(roomy, 1, &offset, &size), offset * 100 + size);
    TRY(cuFuncGetParamInfo(roomy, 2, &offset, &size));
    TRY(cudaLaunchKernel(at_most, (Dim3){1, 1, 1}, (Dim3){129, 1, 1}, NULL, 0, NULL));
    TRY(cuModuleLoadData(&other, ".version 8.8\n.target sm_100\n.address_size 64\n.visible .entry k() { ret; }"));
    TRY(cuCtxSynchronize());
}

static void clusters(void) {
    set_up();
    P pairs = only_kernel(HEADER("sm_90") ".visible .entry k() .explicitcluster .reqnctapercluster 2, 1, 1 { ret; }");
    show_attributes("pairs", pairs);
    TRY(launch(pairs, 3, 1, NULL, (P[3]){0}));
    TRY(cuCtxSynchronize());
}

static int cooperative(P kernel, unsigned blocks, unsigned threads) {
    return cuLaunchCooperativeKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, (P[]){&memory});
}

static void cooperative_launches(void) {
    set_up();
    TRY(cooperative(function("nop"), 264, 1024)), TRY(cooperative(function("nop"), 265, 1024));
    MUST(cuMemsetD8Async(memory, 0, 4, stream));
    TRY(cooperative(function("meet"), 500, 1));
    READ(cuStreamSynchronize(stream), word_at(memory));
    MUST(cudaStreamBeginCapture(stream, 0));
    TRY(cooperative(function("nop"), 2, 1));
    TRY(cudaStreamEndCapture(stream, &out));
}

static void variables(void) {
    P library, kernel, table;
    set_up();
    READ(cuModuleGetGlobal_v2(&out, &size, module, "table"), size * 100 + word_at((int *)out + 2));
    READ(cuModuleGetGlobal_v2(&out, &size, module, "factor"), size * 100 + word_at(out));
    READ(cuModuleGetGlobal_v2(&out, &size, module, "claim"), size);
    READ(cuModuleGetGlobal_v2(&out, &size, module, "dynamic"), size);
    READ(cuModuleGetGlobal_v2(&out, &size, module, "managed"), *(int *)out);
    READ(LAUNCH("variables", 1, 1, NULL, memory), word_at(memory));
    READ(cuCtxSynchronize(), *(int *)out);
    MUST(cuModuleGetGlobal_v2(&out, &size, module, "table"));
    TRY(cuMemFree_v2(out));
    MUST(cuLibraryLoadFromFile(&library, kernels_file(), NULL, NULL, 0, NULL, NULL, 0));
    MUST(cuLibraryGetKernel(&kernel, library, "variables"));
    MUST(launch(kernel, 1, 1, NULL, (P[3]){memory}));
    READ(cuLibraryGetGlobal(&table, &size, library, "table"), word_at(table));
    READ(cuLibraryGetManaged(&out, &size, library, "managed"), *(int *)out);
    TRY(cuLibraryGetManaged(&out, &size, library, "table"));
    TRY(cuLibraryGetGlobal(&out, &size, library, "managed"));
    MUST(cuLibraryGetModule(&module, library));
    READ(cuLibraryGetModule(&other, library), other == module);
    READ(cuModuleGetGlobal_v2(&out, &size, module, "table"), out == table);
    TRY(cuModuleUnload(module));
}

static int heap_gives(long bytes) {
    MUST(LAUNCH("allocates", 1, 1, NULL, pinned, (P)bytes));
    MUST(cuCtxSynchronize());
    return *(P *)pinned != NULL;
}

static void heap(void) {
    set_up();
    TRY(cuCtxSetLimit(2, 16 << 20));
    TRY(heap_gives(32 << 20)), TRY(heap_gives(10 << 20));
    SHOW("past a multiple of 16", *(long *)pinned % 16);
    MUST(LAUNCH("frees", 1, 1, NULL, pinned));
    TRY(heap_gives(10 << 20)), TRY(heap_gives(10 << 20));
    TRY(cuCtxSetLimit(2, 32 << 20));
}

static long written(int descriptor) {
    struct stat file;
    fstat(descriptor, &file);
    return file.st_size;
}

static void redirect(int descriptor) { dup2(fileno(tmpfile()), descriptor); }
static void nothing(P unused) {}

/* Shows how much of a kernel's text the call brought into `stdout`, and how much beyond its buffer. */
#define FLUSHES(call) do { \
    MUST(cuCtxSynchronize()); fflush(stdout); \
    long before = written(1); \
    MUST(LAUNCH("prints", 1, 1, stream, (P)5)); MUST(cuEventRecord(event, stream)); \
    usleep(50000); MUST(call); usleep(50000); \
    long direct = written(1) - before; fflush(stdout); \
    dprintf(report, "  %s: %ld, %ld\n", #call, written(1) - before, direct); } while (0)

static void printing(void) {
    P idle;
    set_up(), redirect(1);
    MUST(cuStreamCreate(&idle, 1));
    P nop = function("nop");
    FLUSHES(0);
    FLUSHES(cuCtxSynchronize());
    FLUSHES(cuStreamSynchronize(stream));
    FLUSHES(cuStreamSynchronize(idle));
    FLUSHES(cuStreamQuery(stream));
    FLUSHES(cuEventSynchronize(event));
    FLUSHES(cuEventQuery(event));
    FLUSHES(cuMemcpyDtoH_v2(&number, memory, 4));
    FLUSHES(cuMemcpyHtoD_v2(memory, &number, 4));
    FLUSHES(cuMemsetD8Async(memory, 0, 4, stream));
    FLUSHES(launch(nop, 1, 1, stream, (P[3]){0}));
    FLUSHES(LAUNCH("prints", 1, 1, stream, (P)5));
    FLUSHES(cuLaunchHostFunc(stream, nothing, NULL));
    FLUSHES(cuMemFree_v2(memory));
    FLUSHES(cuModuleLoadData(&other, NOP_PTX));
    FLUSHES(cuModuleUnload(other));
    FLUSHES(cudaDeviceReset());
}

static void printing_at_exit(void) {
    set_up();
    MUST(LAUNCH("prints", 1, 1, stream, (P)5));
    usleep(50000);
}

static void was_called(P flag) { *(int *)flag = 1; }
static void was_called_back(P on, int status, P seen) { *(int *)seen = status; }
static void nap(P microseconds) { usleep((uintptr_t)microseconds); }

static void after_a_trap(void) {
    int called = 0, called_back = -1;
    set_up();
    P nop = function("nop"), traps = function("traps"), count = function("count");
    *(int *)pinned = 9;
    MUST(cuLaunchHostFunc(stream, nap, (P)200000));
    TRY(launch(traps, 1, 1, stream, (P[3]){0}));
    TRY(launch(count, 1, 1, stream, (P[3]){pinned}));
    TRY(cuLaunchHostFunc(stream, was_called, &called));
    TRY(cuStreamAddCallback(stream, was_called_back, &called_back, 0));
    TRY(cuStreamSynchronize(stream));
    usleep(200000);
    TRY(*(int *)pinned), TRY(called), TRY(called_back);
    TRY(cudaPeekAtLastError());
    TRY(cuCtxSynchronize()), TRY(cuStreamQuery(stream)), TRY(cuEventQuery(event)), TRY(cuEventRecord(event, stream));
    TRY(launch(nop, 1, 1, NULL, (P[3]){0})), TRY(cuMemcpyDtoH_v2(&number, memory, 4));
    TRY(cuMemAlloc_v2(&out, 4)), TRY(cuMemGetInfo_v2(&size, &size)), TRY(cuPointerGetAttribute(&out, 1, memory));
    TRY(cuStreamCreate(&out, 0)), TRY(cuStreamGetFlags(stream, &flags)), TRY(cuEventCreate(&out, 0));
    TRY(cuModuleLoadData(&out, NOP_PTX)), TRY(cuModuleGetFunction(&out, module, "nop"));
    TRY(cuFuncGetAttribute(&number, 0, nop)), TRY(cuCtxGetLimit(&size, 0));
    TRY(cuCtxGetCurrent(&other)), TRY(cuCtxGetDevice(&number)), TRY(cuCtxPushCurrent_v2(other));
    TRY(cuCtxPopCurrent_v2(&out)), TRY(cuCtxSetCurrent(other)), TRY(cuCtxGetApiVersion(other, &flags));
    TRY(cuDeviceGetAttribute(&number, 1, 0)), TRY(cuDevicePrimaryCtxGetState(0, &flags, &number));
    TRY(cuDevicePrimaryCtxRetain(&out, 0)), TRY(cudaGetDevice(&number)), TRY(cudaSetDevice(0));
    TRY(cuMemFree_v2(memory)), TRY(cuMemFreeHost(pinned)), TRY(cuEventDestroy_v2(event));
    TRY(cuStreamDestroy_v2(stream)), TRY(cuModuleUnload(module));
    TRY(cudaMalloc(&out, 4)), TRY(cudaGetLastError()), TRY(cudaGetLastError());
    TRY(cudaDeviceReset()), TRY(cudaGetLastError()), TRY(cudaMalloc(&out, 4));
}

static void before_any_wait(void) {
    set_up();
    P nop = function("nop");
    TRY(LAUNCH("traps", 1, 1, stream));
    TRY(cudaGetLastError());
    usleep(500000);
    TRY(cudaGetLastError()), TRY(cuEventCreate(&out, 0)), TRY(launch(nop, 1, 1, stream, (P[3]){0}));
    TRY(cuMemAlloc_v2(&out, 4)), TRY(cuStreamQuery(stream));
}

static void other_contexts(void) {
    P first, second;
    MUST(cuInit(0));
    MUST(cuCtxCreate_v2(&first, 0, 0));
    MUST(cuCtxCreate_v2(&second, 0, 0));
    MUST(cuModuleLoad(&module, kernels_file()));
    MUST(LAUNCH("traps", 1, 1, NULL));
    TRY(cuCtxSynchronize());
    TRY(cuCtxDestroy_v2(second));
    TRY(cuMemAlloc_v2(&out, 4)), TRY(cuCtxSynchronize()), TRY(cuCtxCreate_v2(&second, 0, 0));
    TRY(cuMemAlloc_v2(&out, 4));
}

static void failed_assertion(void) {
    char text[400] = "";
    set_up(), redirect(2);
    TRY(LAUNCH("asserts", 1, 1, stream));
    TRY(cuStreamSynchronize(stream)), TRY(cuMemAlloc_v2(&out, 4));
    dprintf(report, "  %.*s", (int)pread(2, text, sizeof text, 0), text);
}

#define CALLER HEADER("sm_75") ".extern .func (.param .b32 r) seven();\n.visible .entry k(.param .u64 out) {\n" \
    ".reg .b32 %r; .reg .b64 %a; .param .b32 r; call.uni (r), seven, (); ld.param.b32 %r, [r];\n" \
    "ld.param.u64 %a, [out]; st.global.u32 [%a], %r; ret; }\n"
#define CALLEE HEADER("sm_75") ".visible .func (.param .b32 r) seven() { st.param.b32 [r], 7; ret; }\n"
#define ADD(kind, text) cuLinkAddData_v2(link, kind, text, strlen(text) + 1, "name", 0, NULL, NULL)

static void linking(void) {
    const char *caller = CALLER, *callee = CALLEE;
    P link, image;
    MUST(cuInit(0));
    TRY(cuLinkCreate_v2(0, NULL, NULL, &link));
    set_up();
    TRY(cuLinkCreate_v2(0, NULL, NULL, &link));
    TRY(ADD(1, caller)), TRY(ADD(1, callee));
    TRY(cuLinkComplete(link, &image, &size));
    READ(launch(only_kernel(image), 1, 1, NULL, (P[3]){memory}), word_at(memory));
    TRY(cuLinkDestroy(link));
    MUST(cuLinkCreate_v2(0, NULL, NULL, &link));
    TRY(cuLinkAddFile_v2(link, 1, "no such file", 0, NULL, NULL));
    TRY(ADD(1, "no PTX"));
    MUST(cuLinkCreate_v2(0, NULL, NULL, &link));
    TRY(ADD(1, caller));
    TRY(cuLinkComplete(link, &image, &size));
    TRY(cuModuleLoadData(&out, caller));
}

#define CASE(name) do { \
    int status; \
    dprintf(report, #name "\n"); \
    if (fork() == 0) { alarm(15); name(); exit(0); } \
    wait(&status); \
    if (status) SHOW("ended with", status); } while (0)

int main(void) {
    report = dup(1);
    CASE(attributes);
    CASE(clusters);
    CASE(cooperative_launches);
    CASE(variables);
    CASE(heap);
    CASE(printing);
    CASE(printing_at_exit);
    CASE(linking);
    CASE(failed_assertion);
    CASE(before_any_wait);
    CASE(after_a_trap);
    CASE(other_contexts);
}
