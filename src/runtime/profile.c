#include "runtime/profile.h"

#include <stdlib.h>

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

Timeline profile_runs(Arena *arena, Executable *executable, int runs) {
    Timeline *timelines = NEW_ARRAY(arena, Timeline, runs);
    double *times = NEW_ARRAY(arena, double, runs); /* now, so that nothing fails after the runs */
    for (int run = 0; run < runs; run++) {
        timelines[run].arena = arena;
        executable_run(executable, &timelines[run]);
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
        timing->fastest_seconds = times[0];
        timing->seconds = (times[(count - 1) / 2] + times[count / 2]) / 2;
    }
    return timelines[0];
}
