#include "base/parallel.h"

#include "base/cores.h"

#include <pthread.h>

int parallel_parts(int64_t work, int64_t least_in_a_part) {
    const int64_t worth = work / least_in_a_part;
    if (worth < 2) {
        return 1;
    }
    const int cores = cores_usable();
    const int most = cores < MOST_PARALLEL_PARTS ? cores : MOST_PARALLEL_PARTS;
    return worth < most ? (int)worth : most;
}

typedef struct ParallelJob {
    void (*job)(void *data, int part);
    void *data;
    int part;
} ParallelJob;

static void *run_part(void *data) {
    const ParallelJob *own = data;
    own->job(own->data, own->part);
    return NULL;
}

void parallel_run(int parts, void (*job)(void *data, int part), void *data) {
    ParallelJob jobs[MOST_PARALLEL_PARTS];
    pthread_t threads[MOST_PARALLEL_PARTS];
    int started = 1;
    for (; started < parts && started < MOST_PARALLEL_PARTS; started++) {
        jobs[started] = (ParallelJob){job, data, started};
        if (pthread_create(&threads[started], NULL, run_part, &jobs[started]) != 0) {
            break;
        }
    }
    for (int part = 0; part < parts; part = part ? part + 1 : started) {
        job(data, part);
    }
    while (--started) {
        (void)pthread_join(threads[started], NULL);
    }
}
