/* Failures on request. */
#include "simulator.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The countdown is kept in the variable, where a test can see whether it ran out. */
bool must_fail(const char *function) {
    static const char variable[] = "HIP_STAND_IN_FAIL";
    const char *asked = getenv(variable);
    const long calls_left = asked ? strtol(asked, NULL, 10) : 0;
    if (calls_left <= 0) {
        return asked && strcmp(asked, function) == 0;
    }
    char fewer[32];
    snprintf(fewer, sizeof fewer, "%ld", calls_left - 1);
    setenv(variable, fewer, 1);
    return calls_left == 1;
}

bool under_address_sanitizer(void) {
    return dlsym(RTLD_DEFAULT, "__asan_init") != NULL;
}

const char *counts_path(void) {
    return getenv("HIP_STAND_IN_COUNTS");
}
