/* Comparing times on a machine that may be busy with other things. */
#include "compiler/tuning/tuner.h"

#include <math.h>

static const double least_gain = 0.02;

double timings_median(const Timings *timings) {
    Timings sorted = {0};
    for (; sorted.count < timings->count; sorted.count++) {
        int place = sorted.count;
        for (; place > 0 && sorted.seconds[place - 1] > timings->seconds[sorted.count]; place--) {
            sorted.seconds[place] = sorted.seconds[place - 1];
        }
        sorted.seconds[place] = timings->seconds[sorted.count];
    }
    return sorted.seconds[sorted.count / 2];
}

double timings_least(const Timings *timings) {
    double least = INFINITY;
    for (int i = 0; i < timings->count; i++) {
        least = fmin(least, timings->seconds[i]);
    }
    return least;
}

/* A sign test at two standard deviations, which a few disturbed timings cannot sway. */
bool is_faster(const Timings *a, const Timings *b) {
    int count = a->count < b->count ? a->count : b->count;
    int lead = 0;
    int clear_wins = 0;
    for (int i = 0; i < count; i++) {
        lead += a->seconds[i] < b->seconds[i] ? 1 : -1;
        clear_wins += a->seconds[i] < (1 - least_gain) * b->seconds[i];
    }
    return count >= LEAST_REPETITIONS && lead >= 2 * sqrt(count) && 2 * clear_wins > count;
}
