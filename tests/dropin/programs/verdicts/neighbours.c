/* Correct uses of pinned memory on the same page as a copy that nobody has waited for. */
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "programs.h"

enum { WORDS = 64, SIZE = WORDS * sizeof(int) };
#define BESIDE (output + WORDS)

static void start_download(void) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one) || cudaMemcpyAsync(output, a, SIZE, TO_HOST, one));
}

static void finish_download(void) {
    MUST(cudaStreamSynchronize(one));
    VERIFY(all_are(output, WORDS, ONES));
}

static int ends[2];

static void connect_ends(void) { MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends)); }
static void close_ends(void) { MUST(close(ends[0]) || close(ends[1])); }
static void send_input(void) { EXPECT(write(ends[1], input, SIZE) == SIZE); }

static int received_input(void) {
    int words[WORDS];
    return read(ends[0], words, SIZE) == SIZE && counts(words, WORDS, 0, 1);
}

CORRECT(loads_and_stores) {
    start_download();
    for (int i = WORDS; i < N; i++) output[i] = i;
    VERIFY(counts(BESIDE, N - WORDS, WORDS, 1));
    finish_download();
}

CORRECT(bytes_on_both_sides) {
    char *bytes = (char *)output;
    MUST(cudaMemsetAsync(a, 1, BYTES, one) || cudaMemcpyAsync(bytes + 33, a, 30, TO_HOST, one));
    bytes[32] = 2, bytes[63] = 3;
    VERIFY(bytes[32] == 2 && bytes[63] == 3);
    MUST(cudaStreamSynchronize(one));
    VERIFY(bytes[33] == 1 && bytes[62] == 1);
}

/* The C library's vector loads may reach past the string's end. */
CORRECT(string_that_ends_beside_the_download) {
    char *label = (char *)BESIDE - 6;
    strcpy(label, "label");
    MUST(cudaMemsetAsync(a, 1, BYTES, one) || cudaMemcpyAsync(BESIDE, a, SIZE, TO_HOST, one));
    VERIFY(strlen(label) == 5 && !strchr(label, 'x'));
    MUST(cudaStreamSynchronize(one));
    VERIFY(all_are(BESIDE, WORDS, ONES));
}

CORRECT(padding_between_rows) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one));
    MUST(cudaMemcpy2DAsync(output, SIZE, a, SIZE, SIZE / 2, N / WORDS, TO_HOST, one));
    for (int row = 0; row < N / WORDS; row++) output[row * WORDS + WORDS - 1] = row;
    MUST(cudaStreamSynchronize(one));
    VERIFY(output[5 * WORDS] == ONES && output[6 * WORDS - 1] == 5);
}

CORRECT(reads_the_source_of_an_upload) {
    connect_ends();
    MUST(cudaMemcpyAsync(a, input, BYTES, TO_DEVICE, one));
    send_input();
    VERIFY(counts(input, N, 0, 1) && received_input() && counts(fetch(a, N), N, 0, 1));
    close_ends();
}

CORRECT(earlier_chunk_while_the_next_arrives) {
    start_download();
    MUST(cudaEventRecord(event, one) || cudaMemcpyAsync(BESIDE, a, SIZE, TO_HOST, one) || cudaEventSynchronize(event));
    VERIFY(all_are(output, WORDS, ONES));
    MUST(cudaStreamSynchronize(one));
    VERIFY(all_are(BESIDE, WORDS, ONES));
}

CORRECT(given_to_read_and_write) {
    connect_ends(), send_input(), start_download();
    EXPECT(read(ends[0], BESIDE, SIZE) == SIZE && write(ends[1], BESIDE, SIZE) == SIZE);
    VERIFY(received_input());
    finish_download(), close_ends();
}

CORRECT(given_to_readv_and_writev) {
    struct iovec halves[] = {{BESIDE, SIZE / 2}, {BESIDE + WORDS, SIZE / 2}};
    connect_ends(), send_input(), start_download();
    EXPECT(readv(ends[0], halves, 2) == SIZE && writev(ends[1], halves, 2) == SIZE);
    VERIFY(received_input());
    finish_download(), close_ends();
}

CORRECT(given_to_recv_and_send) {
    connect_ends(), send_input(), start_download();
    EXPECT(recv(ends[0], BESIDE, SIZE, 0) == SIZE && send(ends[1], BESIDE, SIZE, 0) == SIZE);
    VERIFY(received_input());
    finish_download(), close_ends();
}

CORRECT(given_to_recvmsg_and_sendmsg) {
    struct msghdr message = {.msg_iov = &(struct iovec){BESIDE, SIZE}, .msg_iovlen = 1};
    connect_ends(), send_input(), start_download();
    EXPECT(recvmsg(ends[0], &message, 0) == SIZE && sendmsg(ends[1], &message, 0) == SIZE);
    VERIFY(received_input());
    finish_download(), close_ends();
}

CORRECT(given_to_raw_system_calls) {
    connect_ends(), send_input(), start_download();
    EXPECT(syscall(SYS_read, ends[0], BESIDE, SIZE) == SIZE && syscall(SYS_write, ends[1], BESIDE, SIZE) == SIZE);
    VERIFY(received_input());
    finish_download(), close_ends();
}

CORRECT(given_to_pread_and_pwrite) {
    FILE *file = tmpfile();
    memcpy(BESIDE, input, SIZE);
    start_download();
    EXPECT(pwrite(fileno(file), BESIDE, SIZE, 16) == SIZE && pread(fileno(file), BESIDE + WORDS, SIZE, 16) == SIZE);
    finish_download();
    VERIFY(counts(BESIDE + WORDS, WORDS, 0, 1));
    MUST(fclose(file));
}

/* More than the stream's buffer holds, so the C library hands the kernel these very bytes. */
CORRECT(given_to_fread_and_fwrite) {
    enum { REST = N - WORDS };
    FILE *file = tmpfile();
    memcpy(BESIDE, input, REST * sizeof(int));
    start_download();
    EXPECT(fwrite(BESIDE, sizeof(int), REST, file) == REST);
    rewind(file);
    EXPECT(fread(BESIDE, sizeof(int), REST, file) == REST);
    finish_download();
    VERIFY(counts(BESIDE, REST, 0, 1));
    MUST(fclose(file));
}

static P receive_beside(P unused) {
    EXPECT(read(ends[0], BESIDE, SIZE) == SIZE);
    return NULL;
}

/* The pause lets the read block before the download starts. Either order must work. */
CORRECT(blocked_read_on_another_thread) {
    connect_ends();
    pthread_t reader = start_thread(receive_beside, NULL);
    usleep(20 * 1000);
    start_download(), send_input();
    MUST(pthread_join(reader, NULL));
    VERIFY(counts(BESIDE, WORDS, 0, 1));
    finish_download(), close_ends();
}

static P count_beside(P unused) {
    for (int i = 0; i < 500; i++) __atomic_fetch_add(BESIDE, 1, __ATOMIC_RELAXED);
    return NULL;
}

CORRECT(threads_count_beside_repeated_downloads) {
    pthread_t threads[] = {start_thread(count_beside, NULL), start_thread(count_beside, NULL)};
    for (int i = 0; i < 20; i++) start_download(), finish_download();
    MUST(pthread_join(threads[0], NULL) || pthread_join(threads[1], NULL));
    VERIFY(*BESIDE == 1000);
}

CORRECT(given_to_a_synchronous_copy) {
    memcpy(BESIDE, input, SIZE);
    start_download();
    MUST(cudaMemcpy(b, BESIDE, SIZE, TO_DEVICE) || cudaMemcpy(BESIDE + WORDS, b, SIZE, TO_HOST));
    VERIFY(counts(BESIDE + WORDS, WORDS, 0, 1));
    finish_download();
}

CORRECT(registered_block_of_the_heap) {
    int *block = malloc(BYTES), *next = malloc(64);
    MUST(cudaHostRegister(block, BYTES, 0) || cudaMemsetAsync(a, 1, BYTES, one));
    MUST(cudaMemcpyAsync(block, a, BYTES, TO_HOST, one));
    EXPECT(getcwd((char *)next, 64) || errno == ERANGE);
    free(next);
    MUST(cudaStreamSynchronize(one) || cudaHostUnregister(block));
    VERIFY(all_are(block, N, ONES));
    free(block);
}

CORRECT(registered_array_on_the_stack) {
    int words[N];
    MUST(cudaHostRegister(words, BYTES, 0) || cudaMemsetAsync(a, 1, BYTES, one));
    MUST(cudaMemcpyAsync(words, a, BYTES, TO_HOST, one) || cudaStreamSynchronize(one) || cudaHostUnregister(words));
    VERIFY(all_are(words, N, ONES));
}

CORRECT(spin_on_a_flag_that_a_copy_sets) {
    start_download();
    MUST(cudaMemcpyAsync(BESIDE, a, sizeof(int), TO_HOST, one));
    while (!__atomic_load_n(BESIDE, __ATOMIC_ACQUIRE)) {}
    VERIFY(all_are(output, WORDS, ONES));
}

CORRECT(spin_on_a_flag_that_a_fill_sets) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one) || cuMemsetD32Async(output, 1, 1, one));
    while (!*(volatile int *)output) sched_yield();
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two));
    VERIFY(device_holds(b, N, ONES));
}

CORRECT(spin_on_a_sequence_number) {
    uint64_t *sequence = (uint64_t *)BESIDE;
    for (int step = 1; step <= 3; step++) {
        MUST(cuMemsetD32Async(a, step, N, one) || cudaMemcpyAsync(output, a, SIZE, TO_HOST, one));
        MUST(cudaMemcpyAsync(sequence, a, sizeof *sequence, TO_HOST, one));
        while (__atomic_load_n(sequence, __ATOMIC_ACQUIRE) != step * 0x100000001) {}
        VERIFY(all_are(output, WORDS, step));
    }
}

CORRECT(paths_and_structures) {
    struct { char path[64]; struct stat status; int ends[2]; struct pollfd polled; struct timespec pause; } *own = (P)BESIDE;
    strcpy(own->path, "/dev/null");
    start_download();
    FILE *file = fopen(own->path, "r");
    EXPECT(file && !fclose(file) && !stat(own->path, &own->status) && !access(own->path, R_OK) && !pipe(own->ends));
    own->polled = (struct pollfd){own->ends[1], POLLOUT};
    EXPECT(poll(&own->polled, 1, 0) == 1 && getcwd(own->path + 512, 3000) && !nanosleep(&own->pause, NULL));
    finish_download();
}

static void post_after_a_pause(P semaphore) { usleep(20 * 1000), sem_post(semaphore); }

CORRECT(semaphore_that_a_callback_posts) {
    sem_t *done = (P)BESIDE;
    MUST(sem_init(done, 0, 0));
    for (int round = 0; round < 2; round++) {
        start_download();
        MUST(cudaLaunchHostFunc(one, post_after_a_pause, done) || sem_wait(done));
        finish_download();
    }
}

CORRECT(strings_on_both_sides) {
    char *volatile before = (char *)output, *volatile after = before + PAGE - 12;
    memset(before, 'x', 300), before[300] = 0, strcpy(after, "last");
    MUST(cudaMemcpyAsync(before + 304, a, PAGE - 12 - 304, TO_HOST, one));
    EXPECT(strlen(before) == 300 && strlen(after) == 4 && !strchr(before, 'y') && !strchr(after, 'y'));
    MUST(cudaStreamSynchronize(one));
}
