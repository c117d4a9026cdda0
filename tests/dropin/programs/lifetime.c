/* Calls at awkward times: from many threads, as threads end, around forks, and during exit. */
#include <stdatomic.h>

#include "calls.h"

enum { THREADS = 16 };
static pthread_key_t key;
static atomic_int host_functions, destructors, stopping;

static void count(P counter) { ++*(atomic_int *)counter; }

/* Checks its own context and its own bytes, which another thread's state would corrupt. */
static void round_of_work(int id) {
    P context, stream, memory, top;
    unsigned char byte;
    MUST(cuDevicePrimaryCtxRetain(&context, id % 4));
    MUST(cuCtxPushCurrent_v2(context));
    MUST(cuStreamCreate(&stream, id % 2));
    MUST(cuMemAlloc_v2(&memory, 64));
    MUST(cuLaunchHostFunc(stream, count, &host_functions));
    MUST(cuMemsetD8Async(memory, id, 64, stream));
    MUST(cuStreamSynchronize(stream));
    MUST(cuMemcpyDtoH_v2(&byte, memory, 1));
    EXPECT(byte == id);
    MUST(cuMemFree_v2(memory));
    MUST(cuStreamDestroy_v2(stream));
    MUST(cuCtxPopCurrent_v2(&top));
    EXPECT(top == context);
    MUST(cuDevicePrimaryCtxRelease_v2(id % 4));
}

static P hundred_rounds(P id) {
    for (int round = 0; round < 100; round++) round_of_work((intptr_t)id);
    return NULL;
}

static P endless_rounds(P id) {
    while (!stopping) round_of_work((intptr_t)id);
    return NULL;
}

static pthread_t threads[THREADS];

static void start(P (*body)(P)) {
    for (intptr_t id = 0; id < THREADS; id++) MUST(pthread_create(&threads[id], NULL, body, (P)id));
}

static void join(void) {
    for (int id = 0; id < THREADS; id++) MUST(pthread_join(threads[id], NULL));
}

static void as_thread_ends(P context) {
    P top;
    MUST(cuCtxGetCurrent(&top));
    EXPECT(top == context);
    round_of_work(1);
    destructors++;
}

static P end_with_a_context(P id) {
    P context;
    MUST(cudaSetDevice((intptr_t)id % 4));
    MUST(cuCtxGetCurrent(&context));
    MUST(cuStreamQuery((P)2));
    MUST(pthread_setspecific(key, context));
    return NULL;
}

static void expect_of_child(int init_status) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        alarm(20);
        EXPECT(cuInit(0) == init_status && cudaFree(NULL) == init_status);
        exit(0);
    }
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

static void at_exit(void) {
    round_of_work(2);
    MUST(cudaFree(NULL));
    puts("at exit");
}

static int late;
__attribute__((destructor)) static void after_exit_handlers(void) {
    if (late) at_exit();
}

int main(int count, char **words) {
    alarm(60);
    EXPECT(count == 2);
    if (!strcmp(words[1], "fork")) expect_of_child(0);
    MUST(cuInit(0));
    if (!strcmp(words[1], "threads")) {
        start(hundred_rounds), join();
        printf("%d host functions\n", host_functions);
    } else if (!strcmp(words[1], "thread-exit")) {
        MUST(pthread_key_create(&key, as_thread_ends));
        start(end_with_a_context), join();
        printf("%d destructors\n", destructors);
    } else if (!strcmp(words[1], "fork")) {
        int forks = 0;
        start(endless_rounds);
        for (; forks < 30; forks++) expect_of_child(3);
        stopping = 1;
        join();
        printf("%d forks\n", forks);
    } else {
        late = 1;
        atexit(at_exit);
        start(endless_rounds);
        while (host_functions < 100) usleep(1000);
    }
}
