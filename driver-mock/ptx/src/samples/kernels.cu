// The other files here were made from this one by nvcc 13.0, each with
// -gencode arch=compute_80,code=compute_80 and:
//   none.fatbin   -fatbin --compress-mode=none
//   lz4.fatbin    -fatbin --compress-mode=speed
//   zstd.fatbin   -fatbin

struct Arguments {
    const float *in;
    int count;
    float *out;
};

__device__ __noinline__ float get(const float *from, int index) { return from[index]; }

extern "C" __global__ void saxpy(size_t count, float a, const float *x, float *y) {
    size_t index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) y[index] += a * x[index];
}

extern "C" __global__ void by_struct(Arguments all) {
    if (threadIdx.x < all.count) all.out[threadIdx.x] = get(all.in, threadIdx.x);
}

extern "C" __global__ void gather(const long *places, const long *from, long *to, unsigned *count) {
    __shared__ long tile[32];
    tile[threadIdx.x] = from[places[threadIdx.x]];
    __syncthreads();
    to[places[threadIdx.x]] = tile[31 - threadIdx.x];
    atomicAdd(count, 1);
}
