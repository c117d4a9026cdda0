/* Children, and processes that end abruptly. Most fork before CUDA starts, so that the child may use it. */
#define PROGRAMS_CALL_SET_UP
#include "programs.h"

#include <spawn.h>

enum { NOBODY = 65534 };

static void two_streams(void) {
    MUST(cudaMemsetAsync(a, 1, BYTES, one)); /* first of any */
    if (fixed) order(one, two);
    MUST(cudaMemcpyAsync(b, a, BYTES, ON_DEVICE, two)); /* second of any */
    VERIFY(device_holds(b, N, ONES));
}

/* What the children that exec run. */
FIXABLE(worker) { set_up(), two_streams(); }

#define WORKER_ARGUMENTS(path) (char *[]){path, "worker", fixed ? "fixed" : NULL, NULL}

static int status_of(pid_t child) {
    int status;
    EXPECT(waitpid(child, &status, 0) == child);
    return status;
}

static int run_worker(char *path, char **environment) {
    pid_t child = fork();
    if (!child) execve(path, WORKER_ARGUMENTS(path), environment), _exit(127);
    return status_of(child);
}

static void drop_root(void) {
    if (geteuid()) exit(SKIPPED);
    MUST(setgid(NOBODY) || setuid(NOBODY));
}

FIXABLE(forked_worker) {
    pid_t child = fork();
    if (child) MUST(status_of(child));
    else set_up(), two_streams();
}

FIXABLE(worker_under_a_shell) {
    char command[4200];
    snprintf(command, sizeof command, "cd / && \"$WORKER\" worker %s", fixed ? "fixed" : "");
    char *path = realpath(self, NULL);
    MUST(setenv("WORKER", path, 1) || system(command));
    free(path);
}

FIXABLE(child_keeps_only_the_paths) {
    char *kept[3] = {NULL};
    int count = 0;
    for (char **each = environ; *each; each++)
        if (!strncmp(*each, "PATH=", 5) || !strncmp(*each, "LD_LIBRARY_PATH=", 16)) kept[count++] = *each;
    MUST(run_worker(self, kept));
}

FIXABLE(child_drops_root) {
    if (geteuid()) exit(SKIPPED);
    pid_t child = fork();
    if (child) MUST(status_of(child));
    else drop_root(), set_up(), two_streams();
}

FIXABLE(drops_root_after_start_up) { set_up(), drop_root(), two_streams(); }

/* As daemons and subprocess libraries do. */
FIXABLE(closes_inherited_descriptors) {
    for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
    set_up(), two_streams();
}

WRONG(race_and_then_killed) { set_up(), two_streams(), raise(SIGKILL); }

WRONG(child_with_an_empty_environment) {
    set_up();
    run_worker(self, (char *[]){NULL});
}

WRONG(spawned_with_an_empty_environment) {
    pid_t child;
    set_up();
    MUST(posix_spawn(&child, self, NULL, NULL, WORKER_ARGUMENTS(self), (char *[]){NULL}));
    status_of(child);
}

WRONG(another_cuda_program_under_env_i) {
    set_up();
    MUST(setenv("WORKER", self, 1));
    system("cp \"$WORKER\" \"$WORKER-copy\" && env -i \"$WORKER-copy\" worker; rm \"$WORKER-copy\"");
}

FIXABLE(no_exit_handlers) {
    set_up();
    MUST(cudaMemsetAsync(a, 1, BYTES, one));
    if (!fixed) _exit(0);
    VERIFY(device_holds(a, N, ONES));
}

FIXABLE(worker_killed_by_its_parent) {
    int ready[2];
    char byte;
    MUST(pipe(ready));
    pid_t child = fork();
    if (!child) {
        set_up();
        MUST(cudaMemsetAsync(a, 1, BYTES, one) || write(ready[1], "", 1) != 1);
        while (!fixed) pause();
        VERIFY(device_holds(a, N, ONES));
        return;
    }
    MUST(close(ready[1]) || read(ready[0], &byte, 1) != 1);
    if (!fixed) MUST(kill(child, SIGKILL));
    TRY(status_of(child));
}

WRONG(leave_a_child) {
    int ready[2];
    char byte;
    pid_t checker = getppid();
    MUST(pipe(ready));
    if (fork()) exit(close(ready[1]) || read(ready[0], &byte, 1) != 1);
    close(1), close(2);
    set_up();
    MUST(cudaMemsetAsync(a, 0, 8, NULL) || write(ready[1], "", 1) != 1);
    /* It outlives the report, and little more. */
    for (int i = 0; i < 6000 && !kill(checker, 0); i++) usleep(10 * 1000);
    _exit(0);
}

CORRECT(tool_with_an_empty_environment) {
    set_up();
    MUST(run_worker("/bin/true", (char *[]){NULL}));
    two_streams();
}

CORRECT(fork_during_a_download) {
    set_up();
    MUST(cudaMemsetAsync(a, 1, BYTES, one) || cudaMemcpyAsync(output, a, 256, TO_HOST, one));
    pid_t child = fork();
    if (!child) _exit(0);
    output[100] = 1;
    MUST(status_of(child) || cudaStreamSynchronize(one));
    VERIFY(all_are(output, 64, ONES) && output[100] == 1);
}

CORRECT(pipe_to_a_tool_during_a_download) {
    set_up();
    MUST(cudaMemsetAsync(a, 1, BYTES, one) || cudaMemcpyAsync(output, a, 256, TO_HOST, one));
    FILE *tool = popen("echo ready", "r");
    EXPECT(fgets((char *)(output + 100), 16, tool) && !pclose(tool));
    MUST(cudaStreamSynchronize(one));
    VERIFY(all_are(output, 64, ONES) && !strcmp((char *)(output + 100), "ready\n"));
}

CORRECT(several_workers_at_once) {
    pid_t children[3];
    for (int i = 0; i < 3; i++) MUST(posix_spawn(&children[i], self, NULL, NULL, WORKER_ARGUMENTS(self), environ));
    for (int i = 0; i < 3; i++) MUST(status_of(children[i]));
}
