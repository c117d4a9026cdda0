/* NVML finds devices by the bus ids that the runtime gives, as PyTorch's allocator needs. */
#include <dlfcn.h>

#include "calls.h"

enum { INVALID_ARGUMENT = 2, NOT_FOUND = 6 };

int main(void) {
    P library = dlopen("libnvidia-ml.so.1", RTLD_NOW), found, expected;
    int (*by_index)(unsigned, P *) = dlsym(library, "nvmlDeviceGetHandleByIndex_v2");
    int (*by_bus)(const char *, P *) = dlsym(library, "nvmlDeviceGetHandleByPciBusId_v2");
    int (*processes)(P, unsigned *, P) = dlsym(library, "nvmlDeviceGetComputeRunningProcesses");
    char id[32] = "0000";
    unsigned count = 8;

    /* NVML sees the whole machine, so the runtime's first device is its third. */
    setenv("CUDA_VISIBLE_DEVICES", "2,0", 1);
    MUST(((int (*)(void))dlsym(library, "nvmlInit_v2"))());
    MUST(cudaDeviceGetPCIBusId(id + 4, sizeof id - 4, 0));
    MUST(by_index(2, &expected));
    /* The domain may have eight digits, or four. */
    for (int skipped = 0; skipped <= 4; skipped += 4) {
        MUST(by_bus(id + skipped, &found));
        EXPECT(found == expected);
    }
    EXPECT(by_bus("0000:FF:1F.0", &found) == NOT_FOUND);
    EXPECT(by_bus("bus", &found) == INVALID_ARGUMENT && by_bus(id, NULL) == INVALID_ARGUMENT);

    EXPECT(processes(NULL, &count, NULL) == INVALID_ARGUMENT);
    MUST(processes(expected, &count, NULL));
    printf("%u processes\n", count);
}
