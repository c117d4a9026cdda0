/* Signal handlers and masks beside downloads, and hosts that dereference device pointers. */
#define PROGRAMS_CALL_SET_UP
#include "programs.h"

#include <setjmp.h>

static char *guard_page;
static volatile int faults;
static sigjmp_buf recovery;

static void start_download(void) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one) || cudaMemcpyAsync(output, a, 256, TO_HOST, one));
}

/* On the download's page, so a checker that protects it must hide the fault. */
static void touch_a_neighbour(void) { output[100]++; }

static void finish_download(void) {
    MUST(cudaStreamSynchronize(one));
    VERIFY(all_are(output, 64, ONES));
}

static void handle(int number, void (*handler)(int, siginfo_t *, P), int flags, struct sigaction *previous) {
    MUST(sigaction(number, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags}, previous));
}

static void make_guard_page(void) { guard_page = (char *)map_pages(PAGE, PROT_NONE); }

/* As a garbage collector's write barrier does. */
static void open_guard_page(int number, siginfo_t *fault, P context) {
    EXPECT(fault->si_addr == guard_page);
    MUST(mprotect(guard_page, PAGE, PROT_READ | PROT_WRITE));
    faults++;
}

static void fault_once(void) {
    make_guard_page();
    touch_a_neighbour();
    *(volatile char *)guard_page = 1;
    touch_a_neighbour();
    EXPECT(faults == 1 && output[100] == 2);
    MUST(munmap(guard_page, PAGE));
}

static void jump_out(int number) { faults++, siglongjmp(recovery, 1); }
static void report_a_crash(int number) { _exit(3); }

static void block_all_signals(void) {
    sigset_t all;
    MUST(sigfillset(&all) || pthread_sigmask(SIG_BLOCK, &all, NULL));
}

CORRECT(handler_installed_before_cuda_starts) {
    handle(SIGSEGV, open_guard_page, 0, NULL);
    set_up(), start_download(), fault_once(), finish_download();
}

CORRECT(handler_installed_during_a_download) {
    set_up(), start_download();
    handle(SIGSEGV, open_guard_page, 0, NULL);
    fault_once(), finish_download();
}

CORRECT(one_shot_handler) {
    struct sigaction now;
    set_up(), start_download();
    handle(SIGSEGV, open_guard_page, SA_RESETHAND, NULL);
    fault_once();
    MUST(sigaction(SIGSEGV, NULL, &now));
    EXPECT(now.sa_handler == SIG_DFL);
    finish_download();
}

CORRECT(handler_saved_and_restored) {
    struct sigaction previous, own;
    set_up(), start_download();
    handle(SIGSEGV, open_guard_page, 0, &previous);
    MUST(sigaction(SIGSEGV, &previous, &own));
    EXPECT(previous.sa_handler == SIG_DFL && own.sa_sigaction == open_guard_page);
    touch_a_neighbour(), finish_download();
}

CORRECT(probes_memory_with_signal_and_siglongjmp) {
    set_up(), make_guard_page(), start_download();
    EXPECT(signal(SIGSEGV, jump_out) == SIG_DFL);
    for (volatile int i = 0; i < 3; i++) {
        touch_a_neighbour();
        if (!sigsetjmp(recovery, 1)) *(volatile char *)guard_page = 1;
    }
    EXPECT(faults == 3 && signal(SIGSEGV, SIG_DFL) == jump_out);
    touch_a_neighbour(), finish_download();
    MUST(munmap(guard_page, PAGE));
}

static int recurse(volatile char *caller) {
    volatile char frame[512] = {*caller};
    return faults ? 0 : recurse(frame) + frame[1];
}

static P overflow_the_stack(P unused) {
    static char alternate[64 * 1024];
    MUST(sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL));
    touch_a_neighbour();
    if (!sigsetjmp(recovery, 1)) recurse("");
    touch_a_neighbour();
    return NULL;
}

CORRECT(stack_overflow_caught_on_an_alternate_stack) {
    pthread_attr_t small;
    pthread_t thread;
    MUST(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = jump_out, .sa_flags = SA_ONSTACK}, NULL));
    set_up(), start_download();
    MUST(pthread_attr_init(&small) || pthread_attr_setstacksize(&small, 512 * 1024));
    MUST(pthread_create(&thread, &small, overflow_the_stack, NULL) || pthread_join(thread, NULL));
    EXPECT(faults == 1 && output[100] == 2);
    finish_download();
}

static P touch_with_signals_blocked(P unused) {
    sigset_t mask;
    block_all_signals(), touch_a_neighbour();
    MUST(pthread_sigmask(SIG_BLOCK, NULL, &mask));
    EXPECT(sigismember(&mask, SIGTERM));
    return NULL;
}

CORRECT(thread_blocks_all_signals) {
    set_up(), start_download();
    on_a_thread(touch_with_signals_blocked, NULL);
    VERIFY(output[100] == 1);
    finish_download();
}

static P touch(P unused) { return touch_a_neighbour(), NULL; }

/* As a server does that takes its signals with sigwait. */
CORRECT(threads_inherit_a_full_mask) {
    sigset_t all;
    MUST(sigfillset(&all) || sigprocmask(SIG_SETMASK, &all, NULL));
    set_up(), start_download();
    on_a_thread(touch, NULL), touch_a_neighbour();
    VERIFY(output[100] == 2);
    finish_download();
}

static void touch_in_handler(int number) { touch_a_neighbour(); }

CORRECT(handler_with_a_full_mask_touches_a_neighbour) {
    struct sigaction action = {.sa_handler = touch_in_handler};
    MUST(sigfillset(&action.sa_mask) || sigaction(SIGUSR1, &action, NULL));
    set_up(), start_download();
    MUST(raise(SIGUSR1));
    VERIFY(output[100] == 1);
    finish_download();
}

FIXABLE(early_read_under_a_crash_reporter) {
    signal(SIGSEGV, report_a_crash);
    set_up();
    MUST(cudaMemsetAsync(a, 1, BYTES, one));
    MUST(cudaMemcpyAsync(output, a, BYTES, TO_HOST, one)); /* first */
    if (fixed) MUST(cudaStreamSynchronize(one));
    VERIFY(output[0] == ONES); /* second */
}

FIXABLE(early_read_after_a_handled_fault) {
    set_up();
    MUST(cudaMemsetAsync(a, 1, BYTES, one));
    MUST(cudaMemcpyAsync(output, a, 256, TO_HOST, one)); /* first */
    handle(SIGSEGV, open_guard_page, 0, NULL), fault_once();
    if (fixed) MUST(cudaStreamSynchronize(one));
    VERIFY(output[0] == ONES); /* second */
}

FIXABLE(early_read_with_signals_blocked) {
    set_up(), block_all_signals();
    MUST(cudaMemsetAsync(a, 1, BYTES, one));
    MUST(cudaMemcpyAsync(output, a, BYTES, TO_HOST, one)); /* first */
    if (fixed) MUST(cudaStreamSynchronize(one));
    VERIFY(output[0] == ONES); /* second */
}

FIXABLE(host_reads_a_device_pointer) {
    set_up();
    MUST(cudaMemset(a, 1, BYTES) || cudaMemcpy(output, a, BYTES, TO_HOST));
    VERIFY((fixed ? output : a)[10] == ONES); /* here */
}

FIXABLE(host_initializes_a_device_pointer) {
    int *data;
    set_up();
    MUST(fixed ? cudaMallocManaged((P *)&data, BYTES, ATTACH_GLOBAL) : cudaMalloc((P *)&data, BYTES));
    for (int i = 0; i < N; i++) data[i] = i; /* here */
    VERIFY(counts(fetch(data, N), N, 0, 1));
    MUST(cudaFree(data));
}

WRONG(memcpy_from_a_device_pointer) {
    volatile size_t bytes = BYTES; /* So that the C library does the copy. */
    set_up();
    memcpy(output, b, bytes); /* here */
}

WRONG(device_pointer_under_a_crash_reporter) {
    set_up();
    signal(SIGSEGV, report_a_crash);
    a[0] = 1; /* here */
}

/* Not CUDA's business, so the crash must not be blamed on a device pointer or swallowed. */
WRONG(ordinary_crash_during_a_download) {
    set_up(), make_guard_page(), start_download();
    *(volatile char *)guard_page = 1;
}
