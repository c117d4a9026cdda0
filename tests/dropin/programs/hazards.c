/* What a program may do without harm on a GPU, and so must survive on the mock. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>

#include "calls.h"

enum { SIZE = 1 << 16 };
static P stream, device;
static atomic_int released, stopping;

static void start(void) {
    MUST(cudaStreamCreateWithFlags(&stream, 1));
    MUST(cudaMalloc(&device, SIZE));
}

static char *pages(void) {
    return mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void hold(P unused) {
    while (!released) usleep(1000);
}

/* A GPU has the pages locked, so it needs neither the mapping nor its permissions. */
static void registered(int held, int upload, int unmap) {
    char *host = pages();
    MUST(cudaHostRegister(host, SIZE, 0));
    released = 0;
    if (held) MUST(cudaLaunchHostFunc(stream, hold, NULL));
    MUST(cudaMemcpyAsync(upload ? device : host, upload ? host : device, SIZE, INFERRED, stream));
    MUST(unmap ? munmap(host, SIZE) : mprotect(host, SIZE, PROT_NONE));
    released = 1;
    MUST(cudaStreamSynchronize(stream));
    MUST(cudaHostUnregister(host));
}

static void unmapped(void) {
    start();
    for (int way = 0; way < 8; way++) registered(way & 1, way & 2, way & 4);
}

/* The checksums at the wait and at exit must not fault on it. */
static void protected_pinned(void) {
    start();
    for (int way = 0; way < 4; way++) {
        int upload = way & 1, waits = way < 2;
        P host, own;
        MUST(cudaMalloc(&own, SIZE));
        MUST(cudaMallocHost(&host, SIZE));
        MUST(cudaMemcpyAsync(upload ? own : host, upload ? host : own, SIZE, INFERRED, stream));
        MUST(mprotect(host, SIZE, PROT_NONE));
        if (waits) MUST(cudaStreamSynchronize(stream));
    }
}

static void free_at_exit(void) { cudaFree(device); }
static void exit_now(int signal) { exit(0); }

static void fork_now(int signal) {
    int status;
    pid_t child = fork();
    if (child == 0) exit(cuCtxSynchronize() != 3);
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    released++;
}

/* Nearly all the time between two signals is spent inside a call. */
static void interrupted(void (*handler)(int)) {
    struct itimerval every = {{0, 2000}, {0, 2000}};
    start();
    atexit(free_at_exit);
    signal(SIGVTALRM, handler);
    MUST(setitimer(ITIMER_VIRTUAL, &every, NULL));
    while (released < 20) MUST(cudaMemsetAsync(device, 1, SIZE, stream));
    signal(SIGVTALRM, SIG_IGN);
}

static void exit_in_handler(void) { interrupted(exit_now); }
static void fork_in_handler(void) { interrupted(fork_now); }

/* Once there are threads glibc's malloc takes a lock, and entering it from a handler deadlocks.
   This one fails instead, and raises the signal at a chosen allocation. */
static __thread int in_malloc, allocations_left;
P __libc_malloc(size_t);

P malloc(size_t size) {
    EXPECT(!in_malloc++);
    if (allocations_left && !--allocations_left) raise(SIGUSR1);
    P memory = __libc_malloc(size);
    in_malloc--;
    return memory;
}

static P keep_calling(P unused) {
    for (;;) released = 1, cudaStreamQuery(stream), usleep(100);
}

enum { NOT_INTERRUPTED = 3 };

static void exit_at_allocation(int number) {
    pthread_t thread;
    alarm(20);
    start();
    MUST(pthread_create(&thread, NULL, keep_calling, NULL));
    while (!released) usleep(100);
    signal(SIGUSR1, exit_now);
    allocations_left = number;
    MUST(cudaMemcpyAsync(device, pages(), SIZE, TO_DEVICE, stream));
    /* Writing down a failure allocates outside the lock. */
    EXPECT(cudaSetDevice(99) == 101);
    _exit(NOT_INTERRUPTED);
}

static void exit_in_malloc(void) {
    int number = 0, status = 0;
    while (status == 0) {
        number++;
        pid_t child = fork();
        if (child == 0) exit_at_allocation(number);
        EXPECT(waitpid(child, &status, 0) == child);
    }
    EXPECT(number > 1 && WEXITSTATUS(status) == NOT_INTERRUPTED);
}

static void free_and_exit(int signal) {
    MUST(cuCtxGetDevice(&signal));
    exit(0);
}

/* A thread that only waits is in nobody's way, so its handler's calls work. */
static void exit_while_waiting(void) {
    struct itimerval soon = {{0, 0}, {0, 100000}};
    sigset_t alarm_only;
    sigemptyset(&alarm_only), sigaddset(&alarm_only, SIGALRM);
    start();
    pthread_sigmask(SIG_BLOCK, &alarm_only, NULL);
    MUST(cudaLaunchHostFunc(stream, hold, NULL));
    pthread_sigmask(SIG_UNBLOCK, &alarm_only, NULL);
    signal(SIGALRM, free_and_exit);
    MUST(setitimer(ITIMER_REAL, &soon, NULL));
    cudaStreamSynchronize(stream);
    _exit(8);
}

/* As `putenv` does to an array that has grown, but the old one faults at once, not by chance. */
static P move_environment(P unused) {
    while (!stopping) {
        char **old = environ, **new = (char **)pages();
        for (int index = 0; index < 4000; index++) new[index] = "PADDING=1";
        new[4000] = "PYTEST_CURRENT_TEST=test_a.py::test_b (call)";
        environ = new;
        if (released++) mprotect(old, SIZE, PROT_NONE);
        usleep(300);
    }
    return NULL;
}

static void nothing(P unused) {}

static void changing_environment(void) {
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, move_environment, NULL));
    while (released < 2) usleep(100);
    start();
    while (released < 2000) EXPECT(cudaSetDevice(99) == 101);
    MUST(cudaLaunchHostFunc(stream, nothing, NULL));
    stopping = 1;
    MUST(pthread_join(thread, NULL));
}

/* With no address space for another stack, the host function cannot start. */
static void no_thread(void) {
    unsigned long used;
    struct rlimit limit;
    start();
    EXPECT(fscanf(fopen("/proc/self/statm", "r"), "%lu", &used) == 1);
    MUST(getrlimit(RLIMIT_AS, &limit));
    limit.rlim_cur = used * getpagesize() + (1 << 20);
    MUST(setrlimit(RLIMIT_AS, &limit));
    EXPECT(cudaLaunchHostFunc(stream, nothing, NULL) == 999);
    MUST(cudaStreamSynchronize(stream));
}

static char *trap;

static void stall(int signal) {
    stopping = 1;
    hold(NULL);
    mprotect(trap, SIZE, PROT_READ);
}

static P stalled_upload(P unused) {
    MUST(cudaMemcpyAsync(device, trap, SIZE, TO_DEVICE, stream));
    return NULL;
}

/* One thread's copy stands still on a page fault, while another's calls and copies go on. */
static void stalled_copy(void) {
    pthread_t thread;
    P other, memory;
    char byte;
    start();
    memset(trap = pages(), 5, SIZE);
    MUST(mprotect(trap, SIZE, PROT_NONE));
    signal(SIGSEGV, stall);
    MUST(pthread_create(&thread, NULL, stalled_upload, NULL));
    while (!stopping) usleep(100);
    MUST(cudaStreamCreateWithFlags(&other, 1));
    MUST(cudaMalloc(&memory, SIZE));
    MUST(cudaMemsetAsync(memory, 7, SIZE, other));
    MUST(cudaMemcpyAsync(&byte, memory, 1, TO_HOST, other));
    EXPECT(byte == 7 && cudaStreamQuery(stream) == 600);
    released = 1;
    MUST(cudaMemcpyAsync(&byte, (char *)device + SIZE - 1, 1, TO_HOST, stream));
    EXPECT(byte == 5);
    MUST(pthread_join(thread, NULL));
}

/* Every device is nearly full, under the limit that a CI job may have. */
static void address_space(void) {
    const size_t GIB = 1 << 30, sizes[] = {70 * GIB, GIB, 3 * SIZE + 1, 100};
    struct rlimit limit = {6 * GIB, 6 * GIB};
    struct rusage usage;
    MUST(setrlimit(RLIMIT_AS, &limit));
    for (int index = 0; index < 16; index++) {
        size_t size = sizes[index % 4];
        char *memory, bytes[3];
        MUST(cudaSetDevice(index / 4));
        MUST(cudaMalloc((P *)&memory, size));
        MUST(cudaMemset(memory, 'a', size));
        MUST(cudaMemcpy(memory + size - 2, "b", 1, TO_DEVICE));
        MUST(cudaMemcpy(bytes, memory + size - 3, 3, TO_HOST));
        EXPECT(!memcmp(bytes, "aba", 3));
    }
    EXPECT(malloc(2 * GIB));
    MUST(getrusage(RUSAGE_SELF, &usage));
    EXPECT(usage.ru_maxrss < 200 << 10);
}

static void say_unreadable(int signal) { _exit(write(1, "unreadable\n", 11) != 11); }

static void device_pointer(void) {
    start();
    MUST(cudaMemcpy(device, "x", 1, TO_DEVICE));
    signal(SIGSEGV, say_unreadable);
    printf("read %d\n", *(volatile char *)device);
}

#define SCENE(name) if (!strcmp(words[1], #name)) return name(), puts("done"), 0

int main(int count, char **words) {
    alarm(20);
    EXPECT(count == 2);
    SCENE(unmapped);
    SCENE(protected_pinned);
    SCENE(exit_in_handler);
    SCENE(exit_in_malloc);
    SCENE(fork_in_handler);
    SCENE(exit_while_waiting);
    SCENE(changing_environment);
    SCENE(no_thread);
    SCENE(stalled_copy);
    SCENE(address_space);
    SCENE(device_pointer);
    return 7;
}
