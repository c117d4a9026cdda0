// rmm#2251: a pool meets a new stream with a destroyed one's handle. Needs two GPUs.
#include <cstdio>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

int main() {
    rmm::mr::cuda_memory_resource upstream;
    rmm::mr::pool_memory_resource<rmm::mr::cuda_memory_resource> pool{&upstream, 1 << 20};
    for (int device : {0, 1}) {
        cudaSetDevice(device);
        cudaStream_t stream;
        cudaStreamCreate(&stream);
        std::printf("%p\n", static_cast<void*>(stream));
        pool.deallocate(stream, pool.allocate(stream, 256), 256);
        cudaStreamSynchronize(stream);
        cudaStreamDestroy(stream);
    }
}
