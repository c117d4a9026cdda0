/* A user of the runtime API, on four devices. RELEASE is the libcudart that it is linked to. */
#include "calls.h"

void **__cudaRegisterFatBinary(const void *);
void __cudaRegisterFunction(void **, const void *, const char *, const char *, int, P, P, P, P, P);
void __cudaRegisterVar(void **, const void *, const char *, const char *, int, size_t, int, int);
int cudaMemcpyToSymbol(const void *, const void *, size_t, size_t, int);
int cudaMemcpyFromSymbol(P, const void *, size_t, size_t, int);
void __cudaUnregisterFatBinary(void **);
int __cudaPushCallConfiguration(Dim3, Dim3, size_t, P), __cudaPopCallConfiguration(Dim3 *, Dim3 *, size_t *, P *);

static void **image;

/* What nvcc makes of a kernel on the host. */
static int kernel(void) {
    Dim3 grid, block;
    size_t shared;
    P stream;
    MUST(__cudaPopCallConfiguration(&grid, &block, &shared, &stream));
    return cudaLaunchKernel(kernel, grid, block, NULL, shared, stream);
}

/* A `__constant__` array, of which each device has its own. */
static int table[2];

static void variables(void) {
    int value = 7, seen[2];
    MUST(cudaSetDevice(0));
    MUST(cudaMemcpyToSymbol(table, &value, 4, 4, TO_DEVICE));
    EXPECT(cudaMemcpyToSymbol(table, &value, 4, 5, TO_DEVICE) == 1);
    EXPECT(cudaMemcpyToSymbol(&value, &value, 4, 0, TO_DEVICE) == 13);
    for (int device = 0; device < 2; device++) {
        MUST(cudaSetDevice(device));
        MUST(cudaMemcpyFromSymbol(seen, table, 8, 0, TO_HOST));
        EXPECT(seen[0] == 0 && seen[1] == (device == 0 ? 7 : 0));
    }
}

static void unregister(void) { __cudaUnregisterFatBinary(image); }

static void properties(void) {
    /* Sizes and offsets are those of cudaDeviceProp in releases 12.9 and 13.5. */
    int words[300], size = RELEASE == 12 ? 1032 : 1008;
    memset(words, -1, sizeof words);
#if RELEASE == 12
    MUST(cudaGetDeviceProperties_v2(words, 1));
#else
    MUST(cudaGetDeviceProperties(words, 1));
#endif
    EXPECT(strstr((char *)words, "mock"));
    EXPECT(words[360 / 4] == 9);
    EXPECT(words[(RELEASE == 12 ? 388 : 384) / 4] == 132);
    EXPECT(words[(RELEASE == 12 ? 720 : 696) / 4] == 1024);
    EXPECT(words[size / 4 - 1] == 0 && words[size / 4] == -1);
}

int main(void) {
    static char sent[100000], back[sizeof sent];
    P first, second, stream, copied;
    int number;
    image = __cudaRegisterFatBinary("\177ELF");
    __cudaRegisterFunction(image, kernel, "kernel", "kernel", -1, NULL, NULL, NULL, NULL, NULL);
    __cudaRegisterVar(image, table, "table", "table", 0, sizeof table, 1, 0);
    atexit(unregister);

    MUST(cudaRuntimeGetVersion(&number));
    EXPECT(number / 1000 == RELEASE);
    MUST(cudaGetDeviceCount(&number));
    EXPECT(number == 4);
    properties();
    variables();

    for (size_t index = 0; index < sizeof sent; index++) sent[index] = (char)(index % 251);
    MUST(cudaSetDevice(1));
    MUST(cudaMalloc(&first, sizeof sent));
    MUST(cudaMemcpy(first, sent, sizeof sent, TO_DEVICE));
    MUST(cudaEventCreate(&copied));
    MUST(cudaEventRecord(copied, NULL));
    MUST(cudaSetDevice(3));
    MUST(cudaMalloc(&second, sizeof sent));
    MUST(cudaStreamCreate(&stream));
    MUST(cudaStreamWaitEvent(stream, copied, 0));
    MUST(cudaMemcpyAsync(second, first, sizeof sent, ON_DEVICE, stream));
    MUST(cudaMemcpy(back, second, sizeof sent, TO_HOST));
    EXPECT(memcmp(sent, back, sizeof sent) == 0);

    PointerAttributes attributes;
    MUST(cudaPointerGetAttributes(&attributes, first));
    EXPECT(attributes.device == 1);
    MUST(cudaDeviceEnablePeerAccess(1, 0));
    EXPECT(cudaDeviceEnablePeerAccess(1, 0) == 704);

    for (int launch = 0; launch < 2; launch++) {
        MUST(__cudaPushCallConfiguration((Dim3){2, 1, 1}, (Dim3){32, 1, 1}, 0, stream));
        MUST(kernel());
    }
    MUST(cudaStreamDestroy(stream));
    MUST(cudaEventDestroy(copied));
    MUST(cudaFree(first));
    MUST(cudaFree(second));
}
