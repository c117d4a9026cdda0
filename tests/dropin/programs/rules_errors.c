/* Prints the name and the text of every error, on which programs match. It is recorded as rules.c is. */
#include "calls.h"

int cuGetErrorString(int, const char **);
const char *cudaGetErrorString(int);

int main(void) {
    const char *name, *text, *unknown = cudaGetErrorName(-1);
    printf("none: %s, %s\n", unknown, cudaGetErrorString(-1));
    for (int code = 0; code <= 20000; code++) {
        if (strcmp(cudaGetErrorName(code), unknown) || strcmp(cudaGetErrorString(code), unknown))
            printf("%d %s: %s\n", code, cudaGetErrorName(code), cudaGetErrorString(code));
        int has_name = !cuGetErrorName(code, &name), has_text = !cuGetErrorString(code, &text);
        if (has_name || has_text) printf("%d %s: %s\n", code, has_name ? name : "-", has_text ? text : "-");
    }
}
