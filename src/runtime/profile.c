#include "runtime/profile.h"

#include <math.h>
#include <stdlib.h>

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Infinite unless it went the same way as `first`. */
static double total_seconds(const Timeline *run, const Timeline *first) {
    double total = run->launches.count == first->launches.count ? 0 : INFINITY;
    for (int i = 0; i < run->launches.count && total < INFINITY; i++) {
        const Timing *timing = &run->launches.items[i];
        total += timing->step == first->launches.items[i].step ? timing->seconds : INFINITY;
    }
    return total;
}

Timeline profile_runs(Arena *arena, Executable *executable, int runs) {
    Timeline *timelines = NEW_ARRAY(arena, Timeline, runs);
    double *times = NEW_ARRAY(arena, double, runs); /* now, so that nothing fails after the runs */
    const Timeline *fastest = timelines;
    for (int run = 0; run < runs; run++) {
        timelines[run].arena = arena;
        executable_run(executable, &timelines[run]);
    }
    for (const Timeline *run = timelines; run < timelines + runs; run++) {
        fastest = total_seconds(run, timelines) < total_seconds(fastest, timelines) ? run : fastest;
    }
    for (int i = 0; i < timelines[0].launches.count; i++) {
        Timing *timing = &timelines[0].launches.items[i];
        size_t count = 0;
        for (const Timeline *run = timelines; run < timelines + runs; run++) {
            if (i < run->launches.count && run->launches.items[i].step == timing->step) {
                times[count++] = run->launches.items[i].seconds;
            }
        }
        qsort(times, count, sizeof *times, ascending);
        timing->fastest_seconds = fastest->launches.items[i].seconds;
        timing->seconds = (times[(count - 1) / 2] + times[count / 2]) / 2;
    }
    return timelines[0];
}
