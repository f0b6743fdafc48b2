/* PoCL starts a thread for each of the machine's cores, even where the process may use only a few.
 * Chained launches must not: their threads would spin on the cores that the others are waiting for.
 */
#include "backends/opencl/chain.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

/* The one or two numbers that a file starts with. Leaves alone what it does not find. */
static void read_numbers(const char *folder, const char *name, long *first, long *second) {
    char text[PATH_MAX], *rest = NULL;
    (void)snprintf(text, sizeof text, "%s/%s", folder, name);
    FILE *file = fopen(text, "re");
    if (!file) {
        return;
    }
    if (fgets(text, sizeof text, file)) {
        *first = strtol(text, &rest, 10);
        *second = *rest == ' ' ? strtol(rest, NULL, 10) : *second;
    }
    (void)fclose(file);
}

int cores_in_quota(const char *cgroup) {
    long quota = 0, period = 0, unused = 0;
    read_numbers(cgroup, "cpu.max", &quota, &period);
    read_numbers(cgroup, "cpu/cpu.cfs_quota_us", &quota, &unused);
    read_numbers(cgroup, "cpu/cpu.cfs_period_us", &period, &unused);
    const bool is_limited = quota > 0 && period > 0 && quota / period < INT_MAX;
    return is_limited ? (int)((quota - 1) / period + 1) : INT_MAX;
}

int cores_usable(void) {
    const int quota = cores_in_quota("/sys/fs/cgroup");
    /* With POCL_AFFINITY=1, each of PoCL's threads is bound to a core of its own. */
    const char *bound = getenv("POCL_AFFINITY");
    cpu_set_t allowed;
    if ((bound && *bound == '1') || sched_getaffinity(0, sizeof allowed, &allowed)) {
        return quota;
    }
    return CPU_COUNT(&allowed) < quota ? CPU_COUNT(&allowed) : quota;
}
