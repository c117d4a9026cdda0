/* How the programs whose output a GPU has recorded print their cases. */
#include "calls.h"

#define SHOW(label, value) printf("  %s: %ld\n", label, (long)(value))
#define TRY(call) SHOW(#call, call)
/* The status, then the value if there is one. */
#define READ(call, value) do { int status = (call); \
    printf(status ? "  %s: %d\n" : "  %s: %d, %ld\n", #call, status, (long)(value)); } while (0)

/* Runs a case in a process of its own. */
#define CASE(name) do { \
    int status; \
    puts(#name); \
    if (fork() == 0) { name(); exit(0); } \
    wait(&status); \
    if (status) SHOW("ended with", status); } while (0)
