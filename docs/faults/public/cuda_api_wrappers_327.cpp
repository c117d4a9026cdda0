// cuda-api-wrappers#327: allocate without holding a device object, as in its duplicate, #336.
#include <cuda/api.hpp>

int main() {
    auto buffer = cuda::memory::device::make_unique<double[]>(cuda::device::current::get(), 16);
}
