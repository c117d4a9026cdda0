/* The CUDA calls that these programs make, declared here so that they build without a toolkit. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef void *P;
typedef struct { unsigned x, y, z; } Dim3;
typedef struct { int type, device; P device_pointer, host_pointer; long rest[8]; } PointerAttributes;
enum { TO_DEVICE = 1, TO_HOST = 2, ON_DEVICE = 3, INFERRED = 4 };

#define MUST(call) do { int status_ = (call); \
    if (status_) { fprintf(stderr, "%s gave %d\n", #call, status_); _exit(9); } } while (0)
#define EXPECT(condition) MUST(!(condition))

#define NOP_PTX ".version 7.0\n.target sm_70\n.address_size 64\n.global .u32 word;\n" \
    ".visible .entry nop() { ret; }\n"

int cuInit(unsigned), cuDeviceGetCount(int *), cuGetExportTable(P *, const void *);
int cuGetProcAddress_v2(const char *, P *, int, uint64_t, int *), cuGetErrorName(int, const char **);
int cuDevicePrimaryCtxRetain(P *, int), cuDevicePrimaryCtxRelease_v2(int), cuDevicePrimaryCtxReset_v2(int);
int cuDevicePrimaryCtxGetState(int, unsigned *, int *);
int cuCtxCreate_v2(P *, unsigned, int), cuCtxDestroy_v2(P), cuCtxGetCurrent(P *), cuCtxSetCurrent(P);
int cuCtxPushCurrent_v2(P), cuCtxPopCurrent_v2(P *), cuCtxGetDevice(int *), cuCtxSynchronize(void);
int cuCtxGetApiVersion(P, unsigned *), cuCtxGetLimit(size_t *, int), cuCtxSetLimit(int, size_t);
int cuCtxGetCacheConfig(int *), cuCtxSetCacheConfig(int), cuCtxGetFlags(unsigned *);
int cuStreamCreate(P *, unsigned), cuStreamDestroy_v2(P), cuStreamSynchronize(P), cuStreamQuery(P);
int cuStreamGetCtx(P, P *), cuStreamWaitEvent(P, P, unsigned), cuLaunchHostFunc(P, void (*)(P), P);
int cuEventCreate(P *, unsigned), cuEventRecord(P, P), cuEventDestroy_v2(P), cuEventQuery(P);
int cuMemAlloc_v2(P *, size_t), cuMemFree_v2(P), cuMemsetD8Async(P, unsigned char, size_t, P);
int cuMemsetD8Async_ptsz(P, unsigned char, size_t, P), cuMemcpyDtoH_v2(P, P, size_t);
int cuMemAllocPitch_v2(P *, size_t *, size_t, size_t, unsigned);
int cuPointerGetAttribute(P, int, P), cuPointerGetAttributes(unsigned, int *, P *, P);
int cuModuleLoadData(P *, const void *), cuModuleGetFunction(P *, P, const char *), cuModuleUnload(P);
int cuModuleGetGlobal_v2(P *, size_t *, P, const char *);
int cuFuncGetAttribute(int *, int, P), cuFuncSetAttribute(P, int, int);
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *, P, int, size_t);
int cuOccupancyMaxPotentialBlockSize(int *, int *, P, P, size_t, int);
int cuLibraryLoadData(P *, const void *, P, P, unsigned, P, P, unsigned), cuLibraryGetKernel(P *, P, const char *);
int cuLaunchKernel(P, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, P, P *, P *);
int cuUserObjectCreate(P *, P, void (*)(P), unsigned, unsigned), cuGraphRetainUserObject(P, P, unsigned, unsigned);
int cuArrayCreate_v2(P *, const void *), cuStreamGetCaptureInfo_v2(P, int *, P, P *, P, P);

int cudaGetDeviceCount(int *), cudaGetDevice(int *), cudaSetDevice(int), cudaInitDevice(int, unsigned, unsigned);
int cudaDeviceReset(void), cudaDeviceSynchronize(void), cudaGetLastError(void), cudaPeekAtLastError(void);
int cudaRuntimeGetVersion(int *), cudaDriverGetVersion(int *);
int cudaGetDeviceProperties(P, int), cudaGetDeviceProperties_v2(P, int), cudaDeviceGetAttribute(int *, int, int);
int cudaDeviceGetPCIBusId(char *, int, int), cudaDeviceCanAccessPeer(int *, int, int);
int cudaDeviceEnablePeerAccess(int, unsigned), cudaDeviceGetStreamPriorityRange(int *, int *);
int cudaDeviceGetLimit(size_t *, int), cudaGetDeviceFlags(unsigned *), cudaSetDeviceFlags(unsigned);
int cudaDeviceGetDefaultMemPool(P *, int), cudaMemPoolGetAttribute(P, int, P), cudaMemPoolTrimTo(P, size_t);
int cudaStreamCreate(P *), cudaStreamCreateWithFlags(P *, unsigned), cudaStreamDestroy(P);
int cudaStreamQuery(P), cudaStreamSynchronize(P), cudaStreamWaitEvent(P, P, unsigned);
int cudaStreamGetFlags(P, unsigned *), cudaStreamGetPriority(P, int *), cudaStreamIsCapturing(P, int *);
int cudaStreamBeginCapture(P, int), cudaStreamEndCapture(P, P *), cudaThreadExchangeStreamCaptureMode(int *);
int cudaGraphInstantiate(P *, P, unsigned long long), cudaGraphLaunch(P, P);
int cudaGraphDestroy(P), cudaGraphExecDestroy(P), cudaLaunchHostFunc(P, void (*)(P), P);
int cudaEventCreate(P *), cudaEventDestroy(P), cudaEventRecord(P, P), cudaEventQuery(P);
int cudaEventSynchronize(P), cudaEventElapsedTime(float *, P, P);
int cudaMalloc(P *, size_t), cudaMallocHost(P *, size_t), cudaMallocManaged(P *, size_t, unsigned);
int cudaMallocAsync(P *, size_t, P), cudaMallocPitch(P *, size_t *, size_t, size_t);
int cudaFree(P), cudaFreeHost(P), cudaFreeAsync(P, P), cudaMemGetInfo(size_t *, size_t *);
int cudaHostRegister(P, size_t, unsigned), cudaHostUnregister(P), cudaPointerGetAttributes(PointerAttributes *, P);
int cudaMemcpy(P, const void *, size_t, int), cudaMemcpyAsync(P, const void *, size_t, int, P);
int cudaMemcpy2D(P, size_t, const void *, size_t, size_t, size_t, int), cudaMemcpyPeer(P, int, P, int, size_t);
int cudaMemset(P, int, size_t), cudaMemsetAsync(P, int, size_t, P);
int cudaLaunchKernel(const void *, Dim3, Dim3, P *, size_t, P);
const char *cudaGetErrorName(int);
