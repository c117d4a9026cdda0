/* Calls each named symbol of a library with senseless arguments, each time in a fresh process,
   and prints its two statuses: with every argument zero, and with every argument the address of
   zeros, which as a handle is wild. A name that starts with '-' is spared the second call. */
#include <dlfcn.h>

#include "calls.h"

static unsigned call(P function, P x) {
    return ((unsigned (*)(P, P, P, P, P, P, P, P, P, P, P, P))function)(x, x, x, x, x, x, x, x, x, x, x, x);
}

int main(int count, char **words) {
    static long zeros[1024];
    P library = dlopen(words[1], RTLD_NOW);
    for (int index = 2; index < count; index++) {
        int status, spared = words[index][0] == '-';
        const char *name = words[index] + spared;
        P function = dlsym(library, name);
        if (!function) continue;
        if (fork() == 0) {
            MUST(cudaSetDevice(0));
            unsigned first = call(function, NULL);
            printf("%s %u %u\n", name, first, spared ? first : call(function, zeros));
            exit(0);
        }
        wait(&status);
        if (status) return fprintf(stderr, "%s ended with %d\n", name, status), 1;
    }
}
