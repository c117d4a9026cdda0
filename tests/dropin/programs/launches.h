/* Loads kernels.ptx, and launches its kernels. */
#include "calls.h"

int cuModuleLoad(P *, const char *), cuLibraryLoadFromFile(P *, const char *, P, P, unsigned, P, P, unsigned);
int cuLibraryGetModule(P *, P), cuLibraryGetGlobal(P *, size_t *, P, const char *);
int cuLibraryGetManaged(P *, size_t *, P, const char *), cuKernelGetFunction(P *, P);
int cuFuncGetName(const char **, P), cuFuncGetParamInfo(P, size_t, size_t *, size_t *);
int cuLaunchCooperativeKernel(P, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, P, P *);
int cuLinkCreate_v2(unsigned, P, P, P *), cuLinkComplete(P, P *, size_t *), cuLinkDestroy(P);
int cuLinkAddData_v2(P, int, const void *, size_t, const char *, unsigned, P, P);
int cuLinkAddFile_v2(P, int, const char *, unsigned, P, P);
int cuStreamAddCallback(P, void (*)(P, int, P), P, unsigned), cuEventSynchronize(P);
int cuMemcpyHtoD_v2(P, const void *, size_t), cuMemGetInfo_v2(size_t *, size_t *), cuMemFreeHost(P);
int cuMemHostAlloc(P *, size_t, unsigned), cuStreamGetFlags(P, unsigned *), cuDeviceGetAttribute(int *, int, int);
int cuGetErrorString(int, const char **), cudaMemPoolSetAccess(P, P, size_t);
int cudaMemcpy2DAsync(P, size_t, P, size_t, size_t, size_t, int, P), cudaMemcpyToSymbol(P, P, size_t, size_t, int);
P __cudaRegisterFatBinary(P);
void __cudaRegisterFunction(P, P, char *, char *), __cudaRegisterVar(P, P, char *, char *, int, size_t);
void __cudaRegisterManagedVar(P, P, char *, char *, int, size_t);
char __cudaInitModule(P);

static P module;

static const char *kernels_file(void) {
    static char path[4096];
    const char *slash = strrchr(__FILE__, '/');
    snprintf(path, sizeof path, "%.*skernels.ptx", slash ? (int)(slash + 1 - __FILE__) : 0, __FILE__);
    return path;
}

static void load(void) {
    MUST(cudaFree(NULL));
    MUST(cuModuleLoad(&module, kernels_file()));
}

static P function(const char *name) {
    P found;
    MUST(cuModuleGetFunction(&found, module, name));
    return found;
}

/* Each argument is a pointer, or a number in a pointer's place. */
#define LAUNCH(name, blocks, threads, stream, ...) launch(function(name), blocks, threads, stream, (P[3]){__VA_ARGS__})

static int launch(P kernel, unsigned blocks, unsigned threads, P stream, P values[3]) {
    P each[] = {&values[0], &values[1], &values[2]};
    return cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, each, NULL);
}

static int word_at(P address) {
    int word;
    MUST(cuMemcpyDtoH_v2(&word, address, 4));
    return word;
}
