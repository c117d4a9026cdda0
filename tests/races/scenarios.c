/* Small mistakes for `ctxcheck run` to find. The argument names one. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
typedef void *Handle;
int cuInit(unsigned);
int cuDevicePrimaryCtxRetain(Handle *, int);
int cuCtxSetCurrent(Handle), cuCtxPushCurrent_v2(Handle), cuCtxSynchronize(void);
int cuStreamCreate(Handle *, unsigned), cuStreamDestroy_v2(Handle), cuStreamSynchronize(Handle);
int cuStreamWaitEvent(Handle, Handle, unsigned);
int cuEventCreate(Handle *, unsigned), cuEventRecord(Handle, Handle), cuEventDestroy_v2(Handle);
int cuMemAlloc_v2(char **, size_t), cuMemFree_v2(char *);
int cuMemAllocHost_v2(char **, size_t), cuMemFreeHost(char *);
int cuMemsetD8Async(char *, unsigned char, size_t, Handle);
int cuMemcpyAsync(char *, char *, size_t, Handle);
int cuModuleLoadData(Handle *, const void *), cuModuleGetFunction(Handle *, Handle, const char *);
int cuLaunchKernel(Handle, int, int, int, int, int, int, int, Handle, void **, void **);

enum { KERNEL_READS = 1, KERNEL_WRITES, POOL_REUSES, HOST_READS, HOST_WRITES };
static int (*declare)(int, const void *, size_t, Handle);

static Handle context, a, b, event;
static char *frame, *output, *pinned;

static void decode(void) { cuMemsetD8Async(frame, 1, 256, a); }
static void convert(void) { cuMemcpyAsync(output, frame + 64, 128, b); }
static void await(Handle waiter, Handle other) {
    cuEventRecord(event, other);
    cuStreamWaitEvent(waiter, event, 0);
}

static void launch(const char *name, Handle stream) {
    Handle module, kernel;
    cuModuleLoadData(&module, "\177ELF");
    cuModuleGetFunction(&kernel, module, name);
    cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL);
}

/* Loads a fat binary through the wrapper that nvcc puts round one. */
static void launch_saxpy(const char *path, Handle stream) {
    static char image[4096];
    struct { int magic, version; char *image; } wrapper = {0x466243b1, 1, image};
    size_t count = 1;
    Handle module, kernel;
    if (!fread(image, 1, sizeof image, fopen(path, "rb"))) abort();
    cuModuleLoadData(&module, &wrapper);
    cuModuleGetFunction(&kernel, module, "saxpy");
    cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&count, &count, &frame, &output}, NULL);
}

static void *push(void *unused) {
    cuCtxPushCurrent_v2(context);
    return unused;
}

int main(int count, char **words) {
#define IS(name) (count > 1 && !strcmp(words[1], name))
    if (IS("in-child") && fork()) return wait(NULL) < 0;
    declare = dlsym(RTLD_DEFAULT, "ctxcheck_declare");
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    cuStreamCreate(&a, 1), cuStreamCreate(&b, 1), cuEventCreate(&event, 0);
    int first = cuMemAlloc_v2(&frame, 256), second = cuMemAlloc_v2(&output, 256);
    if (first || second) printf("%d %d\n", first, second), _exit(fflush(stdout));
    cuMemAllocHost_v2(&pinned, 256);

    if (IS("ordered")) decode(), await(b, a), convert();
    if (IS("race") || IS("in-child")) decode(), convert();
    if (IS("abort")) decode(), convert(), abort();
    if (IS("_exit")) decode(), convert(), _exit(0);
    if (IS("early-wait")) await(b, a), decode(), convert();
    for (int round = 0; IS("repeats") && round < 1000; round++) decode(), convert(), cuCtxSynchronize();
    if (IS("pinned")) cuMemcpyAsync(frame, pinned, 256, a), pinned[200] = 1;
    if (IS("host-read")) cuMemcpyAsync(pinned, frame, 256, a), declare(HOST_READS, pinned, 8, NULL);
    if (IS("reuse")) decode(), declare(POOL_REUSES, frame, 256, b);
    if (IS("unknown-kernel")) decode(), launch("opaque", b);
    if (IS("fat-binary")) decode(), launch_saxpy(words[2], b);
    if (IS("declared")) decode(), declare(KERNEL_READS, frame, 16, NULL), launch(words[2], b);
    if (IS("use-after-free")) cuMemFree_v2(frame), decode(), frame = NULL;
    if (IS("double-free")) cuMemFree_v2(frame);
    if (IS("freed-pinned")) {
        char *stale = pinned;
        cuMemFreeHost(stale), cuMemAllocHost_v2(&pinned, 256), cuMemcpyAsync(stale, frame, 256, a);
    }
    if (IS("no-files")) setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0}), decode(), convert();
    if (IS("two-launches")) {
        declare(KERNEL_WRITES, frame, 256, NULL), launch("first", a), cuMemFree_v2(frame), frame = NULL;
        declare(KERNEL_WRITES, output, 256, NULL), launch("second", a);
    }
    if (IS("noisy")) fputs("a warning\n", stderr), decode(), convert();
    if (IS("unloaded")) {
        int cuModuleUnload(Handle);
        Handle module, kernel;
        cuModuleLoadData(&module, "\177ELF"), cuModuleGetFunction(&kernel, module, "gone");
        cuModuleUnload(module), cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, a, NULL, NULL);
    }
    if (IS("leak")) frame = NULL;
    if (IS("fork") && fork() == 0) exit(0);
    if (IS("driver-error")) cuDevicePrimaryCtxRetain(&context, 99);
    if (IS("idle-context")) cuDevicePrimaryCtxRetain(&context, 1);
    if (IS("unpopped-context")) {
        pthread_t thread;
        pthread_create(&thread, NULL, push, NULL);
        pthread_join(thread, NULL);
    }

    wait(NULL);
    cuCtxSynchronize();
    cuMemFree_v2(frame), cuMemFree_v2(output), cuMemFreeHost(pinned);
    cuStreamDestroy_v2(a), cuStreamDestroy_v2(b), cuEventDestroy_v2(event);
}
