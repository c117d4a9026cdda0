/* Small scenes, chosen by the first argument. */
#include <dlfcn.h>

#include "calls.h"

size_t ctxcheck_mock_look(char *, size_t);
P ctxcheck_mock_stream_owner(P);

static void look(void) {
    char text[1000];
    size_t length = ctxcheck_mock_look(NULL, 0);
    EXPECT(ctxcheck_mock_look(text, sizeof text) == length);
    printf("%.*s\n", (int)length, text);
}

static void observe(void) {
    P primary, private, stream, memory;
    look();
    MUST(cuInit(0));
    MUST(cuDevicePrimaryCtxRetain(&primary, 1));
    MUST(cuCtxPushCurrent_v2(primary));
    MUST(cuStreamCreate(&stream, 0));
    MUST(cuCtxCreate_v2(&private, 0, 0));
    MUST(cuMemAlloc_v2(&memory, 24));
    MUST(cuMemsetD8Async(memory, 0, 8, stream));
    MUST(cuMemsetD8Async((char *)memory + 8, 0, 8, NULL));
    MUST(cuMemsetD8Async_ptsz((char *)memory + 16, 0, 8, NULL));
    printf("[%lu,%lu,%lu]\n", (uintptr_t)primary, (uintptr_t)private, (uintptr_t)stream);
    look();
    look();
    EXPECT(ctxcheck_mock_stream_owner(stream) == primary);
    MUST(cuStreamDestroy_v2(stream));
    EXPECT(!ctxcheck_mock_stream_owner(stream));
}

int main(int count, char **words) {
    const char *scene = count > 1 ? words[1] : "";
    P out;
    int devices = 0;
    if (!strcmp(scene, "count")) {
        /* By the name that cudarc and Taichi try first. */
        P library = dlopen("libcuda.so", RTLD_NOW);
        int status = ((int (*)(unsigned))dlsym(library, "cuInit"))(0);
        cudaGetDeviceCount(&devices);
        printf("%d %d\n", status, devices);
    } else if (!strcmp(scene, "static")) {
        /* How a statically linked runtime starts. */
        MUST(cuInit(0));
        EXPECT(cuGetExportTable(&out, "0123456789abcdef") == 801);
    } else if (!strcmp(scene, "crash")) {
        EXPECT(cuArrayCreate_v2(&out, NULL) == 801);
        abort();
    } else if (!strcmp(scene, "skip")) {
        const char *name;
        MUST(cuGetErrorName(cuInit(0), &name));
    } else if (!strcmp(scene, "unmodelled")) {
        EXPECT(cuArrayCreate_v2(&out, NULL) == 801);
    } else if (!strcmp(scene, "observe")) {
        observe();
    }
}
