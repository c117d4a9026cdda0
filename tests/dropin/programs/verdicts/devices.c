/* Programs that need several GPUs. Their rules come from NVIDIA's docs. */
#include "programs.h"

enum { DEVICE_POINTER = 3, LOCATION_DEVICE = 1, READ_WRITE = 3 };

static int *zeros_on(int device) {
    MUST(cudaSetDevice(device));
    return device_zeros();
}

static int *pool_ones(void) {
    P memory;
    MUST(cudaMallocAsync(&memory, BYTES, one) || cudaMemsetAsync(memory, 1, BYTES, one) || cudaStreamSynchronize(one));
    return memory;
}

static void open_pool_to(int device) {
    P pool;
    MUST(cudaDeviceGetDefaultMemPool(&pool, 0));
    MUST(cudaMemPoolSetAccess(pool, (int[]){LOCATION_DEVICE, device, READ_WRITE}, 1));
}

FIXABLE(peer) {
    MUST(cudaSetDevice(1));
    if (fixed) MUST(cudaDeviceEnablePeerAccess(0, 0));
    MUST(FILL(a, 7, N, NULL)); /* here */
    VERIFY(device_holds(a, N, 7));
}

FIXABLE(peer_declared) {
    MUST(cudaSetDevice(1));
    if (fixed) MUST(cudaDeviceEnablePeerAccess(0, 0));
    declare(KERNEL_WRITES, a, BYTES, NULL);
    MUST(FILL(a, 7, N, NULL)); /* here */
    VERIFY(device_holds(a, N, 7));
}

FIXABLE(weights_left_on_device_0) {
    int *result = zeros_on(1), *weights = device_zeros();
    MUST(cudaMemcpyPeer(weights, 1, a, 0, BYTES));
    MUST(ADD(result, fixed ? weights : a, 7, N, NULL)); /* here */
    VERIFY(device_holds(result, N, 7));
    TRY(cudaFree(result) || cudaFree(weights));
}

FIXABLE(peer_access_in_the_wrong_direction) {
    int *remote = zeros_on(1);
    MUST(cudaDeviceEnablePeerAccess(0, 0) || cudaSetDevice(0));
    if (fixed) MUST(cudaDeviceEnablePeerAccess(1, 0));
    MUST(FILL(remote, 7, N, one)); /* here */
    VERIFY(device_holds(remote, N, 7));
    TRY(cudaFree(remote));
}

FIXABLE(peer_access_disabled_too_soon) {
    MUST(cudaSetDevice(1) || cudaDeviceEnablePeerAccess(0, 0) || FILL(a, 3, N, NULL) || cudaDeviceSynchronize());
    if (!fixed) MUST(cudaDeviceDisablePeerAccess(0));
    MUST(ADD(a, a, 4, N, NULL)); /* here */
    VERIFY(device_holds(a, N, 7));
}

FIXABLE(peer_access_is_not_transitive) {
    MUST(cudaSetDevice(1) || cudaDeviceEnablePeerAccess(0, 0) || FILL(b, 1, N, NULL) || cudaDeviceSynchronize());
    MUST(cudaSetDevice(2) || cudaDeviceEnablePeerAccess(1, 0));
    if (fixed) MUST(cudaDeviceEnablePeerAccess(0, 0));
    MUST(FILL(a, 7, N, NULL)); /* here */
    VERIFY(device_holds(a, N, 7));
}

static P fill_shard(P shard) {
    if (fixed) MUST(cudaSetDevice(1));
    MUST(FILL(shard, 7, N, NULL)); /* here of new_thread_starts_on_device_0 */
    VERIFY(device_holds(shard, N, 7));
    return NULL;
}

FIXABLE(new_thread_starts_on_device_0) {
    int *shard = zeros_on(1);
    on_a_thread(fill_shard, shard);
    TRY(cudaFree(shard));
}

FIXABLE(pool_memory_ignores_peer_access) {
    int *pooled = pool_ones();
    if (fixed) open_pool_to(1);
    MUST(cudaSetDevice(1) || cudaDeviceEnablePeerAccess(0, 0));
    MUST(FILL(pooled, 7, N, NULL)); /* here */
    VERIFY(device_holds(pooled, N, 7));
    TRY(cudaFreeAsync(pooled, one));
}

FIXABLE(plain_copy_of_remote_pool_memory) {
    int *pooled = pool_ones(), *local = zeros_on(1);
    if (fixed) open_pool_to(1);
    EXPECT(cudaMemcpy(local, pooled, BYTES, ON_DEVICE) == (fixed ? 0 : INVALID_VALUE));
    VERIFY(device_holds(local, N, ONES));
    MUST(cudaFree(local) || cudaFreeAsync(pooled, one));
}

FIXABLE(device_pointer_of_remote_memory) {
    int *local = zeros_on(1), *pointer = NULL;
    if (fixed) MUST(cudaDeviceEnablePeerAccess(0, 0));
    EXPECT(cuPointerGetAttribute(&pointer, DEVICE_POINTER, a) == (fixed ? 0 : INVALID_VALUE));
    VERIFY(pointer == a);
    MUST(cudaFree(local));
}

FIXABLE(shared_memory_limit_set_on_one_device) {
    MUST(cudaFuncSetAttribute(kernel("fill"), MAX_DYNAMIC_SHARED, LARGE_SHARED) || FILL_WITH_LARGE_SHARED(a));
    int *local = zeros_on(1);
    if (fixed) MUST(cudaFuncSetAttribute(kernel("fill"), MAX_DYNAMIC_SHARED, LARGE_SHARED));
    EXPECT(FILL_WITH_LARGE_SHARED(local) == (fixed ? 0 : INVALID_VALUE));
    VERIFY(device_holds(local, N, 7));
    MUST(cudaFree(local));
}

FIXABLE(kernel_attribute_names_device_0) {
    int *local = zeros_on(1);
    MUST(cuKernelSetAttribute(MAX_DYNAMIC_SHARED, LARGE_SHARED, kernel("fill"), fixed ? 1 : 0));
    EXPECT(FILL_WITH_LARGE_SHARED(local) == (fixed ? 0 : INVALID_VALUE));
    VERIFY(device_holds(local, N, 7));
    MUST(cudaFree(local));
}

FIXABLE(launch_into_another_devices_stream) {
    int *remote = zeros_on(1);
    if (fixed) MUST(cudaSetDevice(0));
    MUST(FILL(a, 7, N, one)); /* here */
    MUST(cudaStreamSynchronize(one) || cudaFree(remote));
    VERIFY(device_holds(a, N, 7));
}

FIXABLE(event_of_another_device) {
    int *local = zeros_on(1);
    P own = new_event();
    MUST(cudaMemsetAsync(local, 1, BYTES, NULL));
    TRY(cudaEventRecord(fixed ? own : event, NULL)); /* here */
    VERIFY(device_holds(local, N, ONES));
    MUST(cudaEventDestroy(own) || cudaFree(local));
}

FIXABLE(default_streams_of_two_devices) {
    int *remote = zeros_on(1);
    MUST(cudaSetDevice(0));
    MUST(cudaMemsetAsync(a, 1, BYTES, NULL)); /* first */
    MUST(cudaEventRecord(event, NULL) || cudaSetDevice(1));
    if (fixed) MUST(cudaStreamWaitEvent(NULL, event, 0));
    MUST(cudaMemcpyPeerAsync(remote, 1, a, 0, BYTES, NULL)); /* second */
    VERIFY(device_holds(remote, N, ONES));
    MUST(cudaFree(remote));
}

FIXABLE(synchronizes_only_the_current_device) {
    int *remote = zeros_on(1);
    MUST(cudaMemsetAsync(remote, 1, BYTES, NULL));
    MUST(cudaMemcpyAsync(output, remote, BYTES, TO_HOST, NULL)); /* first */
    MUST(cudaSetDevice(fixed ? 1 : 0) || cudaDeviceSynchronize());
    VERIFY(output[0] == ONES); /* second */
    MUST(cudaFree(remote));
}

FIXABLE(halo_used_before_it_arrives) {
    int *halo = zeros_on(1), *result = device_zeros();
    MUST(cudaMemsetAsync(a, 1, BYTES, one));
    MUST(cudaMemcpyPeerAsync(halo, 1, a, 0, BYTES, one)); /* first */
    if (fixed) order(one, NULL);
    MUST(cudaMemcpyAsync(result, halo, BYTES, ON_DEVICE, NULL)); /* second */
    VERIFY(device_holds(result, N, ONES));
    MUST(cudaFree(halo) || cudaFree(result));
}

/* A synchronous peer copy also orders the current device. */
FIXABLE(third_device) {
    int *to = zeros_on(1), *from = zeros_on(2);
    P blocking;
    MUST(cudaSetDevice(0) || cudaStreamCreate(&blocking));
    MUST(cuMemsetD8Async(a, 1, 8, one)); /* first */
    if (fixed) MUST(cudaMemcpyPeer(to, 1, from, 2, 8));
    MUST(cuMemsetD8Async(a, 2, 8, blocking)); /* second */
    VERIFY(device_holds(a, 2, TWOS));
    MUST(cudaFree(to) || cudaFree(from) || cudaStreamDestroy(blocking));
}

FIXABLE(context_made_to_list_devices) {
    int count, processors;
    MUST(cudaGetDeviceCount(&count));
    for (int device = 0; device < count; device++) {
        if (!fixed) MUST(cudaSetDevice(device));
        MUST(cudaDeviceGetAttribute(&processors, 16, device));
        VERIFY(processors > 0);
    }
}

CORRECT(asks_whether_a_pointer_is_reachable) {
    PointerAttributes attributes;
    int *local = zeros_on(1);
    MUST(cudaPointerGetAttributes(&attributes, a));
    EXPECT(attributes.device == 0 && attributes.device_pointer == NULL);
    MUST(cudaDeviceEnablePeerAccess(0, 0) || cudaPointerGetAttributes(&attributes, a));
    EXPECT(attributes.device == 0 && attributes.device_pointer == a);
    MUST(cudaFree(local));
}

CORRECT(peer_copy_of_pool_memory) {
    int *pooled = pool_ones(), *local = zeros_on(1);
    MUST(cudaMemcpyPeer(local, 1, pooled, 0, BYTES));
    VERIFY(device_holds(local, N, ONES));
    MUST(cudaFree(local) || cudaFreeAsync(pooled, one));
}

CORRECT(peer_access_covers_later_allocations) {
    MUST(cudaSetDevice(1) || cudaDeviceEnablePeerAccess(0, 0));
    int *later = zeros_on(0);
    MUST(cudaSetDevice(1) || FILL(later, 7, N, NULL));
    VERIFY(device_holds(later, N, 7));
    MUST(cudaFree(later));
}

CORRECT(managed_and_pinned_memory_need_no_peer_access) {
    int *managed;
    MUST(cudaMallocManaged((P *)&managed, BYTES, ATTACH_GLOBAL) || FILL(managed, 3, N, one) || cudaSetDevice(1));
    order(one, NULL);
    MUST(ADD(output, managed, 4, N, NULL) || cudaDeviceSynchronize());
    VERIFY(all_are(output, N, 7));
    MUST(cudaFree(managed));
}

CORRECT(ring_of_peer_copies) {
    enum { DEVICES = 4 };
    int *buffers[DEVICES];
    P streams[DEVICES], arrived[DEVICES];
    for (int i = 0; i < DEVICES; i++) buffers[i] = zeros_on(i), streams[i] = new_stream(), arrived[i] = new_event();
    MUST(cudaMemcpyAsync(buffers[0], input, BYTES, TO_DEVICE, streams[0]) || cudaEventRecord(arrived[0], streams[0]));
    for (int i = 1; i < DEVICES; i++) {
        MUST(cudaStreamWaitEvent(streams[i], arrived[i - 1], 0));
        MUST(cudaMemcpyPeerAsync(buffers[i], i, buffers[i - 1], i - 1, BYTES, streams[i]));
        MUST(cudaEventRecord(arrived[i], streams[i]));
    }
    VERIFY(counts(fetch(buffers[DEVICES - 1], N), N, 0, 1));
    for (int i = 0; i < DEVICES; i++) MUST(cudaFree(buffers[i]) || cudaStreamDestroy(streams[i]) || cudaEventDestroy(arrived[i]));
}

static P download_a_quarter(P number) {
    int device = (long)number, *local = zeros_on(device), *quarter = output + device * N / 4;
    MUST(cuMemsetD32Async(local, device + 1, N, NULL) || cudaMemcpyAsync(quarter, local, BYTES / 4, TO_HOST, NULL));
    MUST(cudaStreamSynchronize(NULL));
    VERIFY(all_are(quarter, N / 4, device + 1));
    MUST(cudaFree(local));
    return NULL;
}

CORRECT(a_thread_for_each_device) {
    pthread_t threads[4];
    for (long i = 0; i < 4; i++) threads[i] = start_thread(download_a_quarter, (P)i);
    for (int i = 0; i < 4; i++) MUST(pthread_join(threads[i], NULL));
}
