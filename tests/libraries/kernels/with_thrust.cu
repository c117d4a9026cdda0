// Thrust and cooperative groups. The argument names a case.
#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

namespace cg = cooperative_groups;
using Device = thrust::device_vector<int>;
using Host = std::vector<int>;

struct IsOdd {
    __host__ __device__ bool operator()(int it) const { return it & 1; }
};

__global__ void shift(int *values) {
    values[threadIdx.x + 1] = 0;  // overrun
}

// A tile of two warps needs the shared memory that a GPU reserves.
__global__ void sum(int *values) {
#if __CUDA_ARCH__ >= 800
    auto block = cg::this_thread_block();
#else
    __shared__ cg::block_tile_memory<128> scratch;
    auto block = cg::this_thread_block(scratch);
#endif
    auto tile = cg::tiled_partition<64>(block);
    values[threadIdx.x] = cg::reduce(tile, (int)threadIdx.x, cg::plus<int>());
}

static bool equal(const Device &device, const Host &host) {
    Host copy(host.size());
    thrust::copy_n(device.begin(), host.size(), copy.begin());
    return copy == host;
}

// Enough for many blocks, which in a scan wait for those before them.
static bool values() {
    Host host(300000), odd;
    for (size_t i = 0; i < host.size(); i++) host[i] = i * 7919 % 1009;
    Device device(host.begin(), host.end()), other(host.size());
    sum<<<1, 128>>>(other.data().get());
    if (!equal(other, Host(64, 2016))) return false;
    size_t count = thrust::copy_if(device.begin(), device.end(), other.begin(), IsOdd()) - other.begin();
    std::copy_if(host.begin(), host.end(), std::back_inserter(odd), IsOdd());
    if (count != odd.size() || !equal(other, odd)) return false;
    thrust::sort(device.begin(), device.end());
    std::sort(host.begin(), host.end());
    if (!equal(device, host)) return false;
    thrust::inclusive_scan(device.begin(), device.end(), device.begin());
    std::partial_sum(host.begin(), host.end(), host.begin());
    return equal(device, host);
}

int main(int, char **arguments) {
    std::string name = arguments[1];
    if (name == "values") return values() ? 0 : 3;
    Device device(32);
    if (name == "overrun") shift<<<1, 32>>>(device.data().get());  // launch
    for (int i = 0; name == "race" && i < 2; i++) {
        cudaStream_t stream;
        cudaStreamCreate(&stream);
        thrust::fill(thrust::cuda::par_nosync.on(stream), device.begin(), device.end(), i);  // fill
    }
    // Thrust's destructor would throw the sticky error.
    exit(cudaDeviceSynchronize() == (name == "race" ? cudaSuccess : cudaErrorIllegalAddress) ? 0 : 3);
}
