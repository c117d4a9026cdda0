/* A CUDA program for `ctxcheck run`. The argument names a scenario. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

typedef void *Handle;
int cuInit(unsigned), cuGetExportTable(Handle *, const char *);
int cuDevicePrimaryCtxRetain(Handle *, int), cuCtxSetCurrent(Handle), cuCtxSynchronize(void);
int cuStreamCreate(Handle *, unsigned), cuStreamDestroy_v2(Handle);
int cuEventCreate(Handle *, unsigned), cuEventDestroy_v2(Handle);
int cuEventRecord(Handle, Handle), cuStreamWaitEvent(Handle, Handle, unsigned);
int cuMemAlloc_v2(char **, size_t), cuMemFree_v2(char *);
int cuMemAllocHost_v2(char **, size_t), cuMemFreeHost(char *);
int cuMemsetD8Async(char *, unsigned char, size_t, Handle);
int cuMemcpyAsync(char *, char *, size_t, Handle);
int cuModuleLoadData(Handle *, const void *), cuModuleGetFunction(Handle *, Handle, const char *);
int cuLaunchKernel(Handle, int, int, int, int, int, int, int, Handle, void **, void **);
int cuEGLStreamConsumerDisconnect(Handle *);

enum { KERNEL_READS = 1 };

static Handle context, a, b, blocking, event;
static char *frame, *pinned;

static void fill(void) { cuMemsetD8Async(frame, 1, 256, a); }
static void download(Handle stream) { cuMemcpyAsync(pinned, frame, 256, stream); }
static void await(void) { cuEventRecord(event, a), cuStreamWaitEvent(b, event, 0); }

static void launch(const char *name) {
    Handle module, kernel;
    cuModuleLoadData(&module, "\177ELF");
    cuModuleGetFunction(&kernel, module, name);
    cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, b, NULL, NULL);
}

int main(int count, char **words) {
#define IS(name) (count > 1 && !strcmp(words[1], name))
    int (*declare)(int, const void *, size_t, Handle) = dlsym(RTLD_DEFAULT, "ctxcheck_declare");
    cuInit(0);
    if (IS("static-runtime")) return !cuGetExportTable(&context, "0123456789abcdef");
    cuDevicePrimaryCtxRetain(&context, 0), cuCtxSetCurrent(context);
    if (cuMemAlloc_v2(&frame, 256)) return 0;
    cuMemAllocHost_v2(&pinned, 256);
    cuStreamCreate(&a, 1), cuStreamCreate(&b, 1), cuStreamCreate(&blocking, 0), cuEventCreate(&event, 0);

    if (IS("ordered")) fill(), await(), download(b);
    if (IS("race")) await(), fill(), download(b);
    if (IS("early-read")) download(NULL), cuMemcpyAsync(frame, pinned, 8, blocking);
    if (IS("kernel")) fill(), launch("opaque"), declare(KERNEL_READS, frame, 16, NULL), launch("declared");
    if (IS("use-after-free")) cuMemFree_v2(frame), fill(), frame = NULL;
    if (IS("leak")) fill(), frame = NULL;
    if (IS("unmodelled")) fill(), cuEGLStreamConsumerDisconnect(&event);

    cuCtxSynchronize();
    cuMemFree_v2(frame), cuMemFreeHost(pinned), cuEventDestroy_v2(event);
    cuStreamDestroy_v2(a), cuStreamDestroy_v2(b), cuStreamDestroy_v2(blocking);
}
