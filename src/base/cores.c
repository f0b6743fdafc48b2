#include "base/cores.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
}

/* The one or two numbers that a file starts with. Leaves alone what it does not find. */
static void read_numbers(const char *folder, const char *name, long *first, long *second) {
    char text[64], *rest = NULL;
    FILE *file = open_in(folder, name);
    if (!file) {
        return;
    }
    if (fgets(text, sizeof text, file)) {
        *first = strtol(text, &rest, 10);
        *second = *rest == ' ' ? strtol(rest, NULL, 10) : *second;
    }
    (void)fclose(file);
}

/* Groups above count too. A container may see its own group at the top, under any name. */
static int limit_by_group(int cores, const char *root, bool is_unified, char *group) {
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        *end = '\0';
        char folder[2 * PATH_MAX];
        (void)snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s%s", root,
                       is_unified ? "" : "/cpu", group);
        long quota = 0, period = 0;
        read_numbers(folder, is_unified ? "cpu.max" : "cpu.cfs_quota_us", &quota, &period);
        if (quota > 0 && !is_unified) {
            read_numbers(folder, "cpu.cfs_period_us", &period, &period);
        }
        if (quota > 0 && period > 0 && (quota - 1) / period < cores) {
            cores = (int)((quota - 1) / period + 1);
        }
    }
    return cores;
}

int cores_in_quota(const char *root) {
    int cores = INT_MAX;
    FILE *groups = open_in(root, "proc/self/cgroup");
    /* A line is "0::/group" in version 2, and like "4:cpu,cpuacct:/group" in version 1. */
    for (char line[PATH_MAX]; groups && fgets(line, sizeof line, groups);) {
        char *group = strstr(line, ":/");
        const bool is_unified = strstr(line, "::/");
        if (group && (is_unified || strstr(line, "cpu,") || strstr(line, "cpu:/"))) {
            cores = limit_by_group(cores, root, is_unified, group + 1);
        }
    }
    if (groups) {
        (void)fclose(groups);
    }
    return cores;
}

int cores_usable(void) {
    const int quota = cores_in_quota("");
    cpu_set_t allowed;
    /* That fails on a machine with more cores than the set can hold. */
    const int cores =
        sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
    return cores < quota ? cores : quota;
}
