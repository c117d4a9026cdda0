// cccl#11090: make the context of a green context's stream current.
#include <cstdio>
#include <cuda.h>
#include <cuda/stream>

int main() {
    cuInit(0);
    CUdevResource resource;
    cuDeviceGetDevResource(0, &resource, CU_DEV_RESOURCE_TYPE_SM);
    CUdevResourceDesc description;
    cuDevResourceGenerateDesc(&description, &resource, 1);
    CUgreenCtx green;
    cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
    CUstream stream;
    cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0);
    CUcontext derived, current;
    cuCtxFromGreenCtx(&derived, green);
    {
        cuda::__ensure_current_context guard{cuda::stream_ref{stream}};
        cuCtxGetCurrent(&current);
    }
    std::printf("the green context is current: %d\n", current == derived);
    cuStreamDestroy(stream);
    cuGreenCtxDestroy(green);
}
