/* What tuning has found out about each layer on one device, kept in the cache. */
#ifndef COMPILER_TUNING_RECORDS_H
#define COMPILER_TUNING_RECORDS_H

#include "base/map.h"
#include "runtime/cache.h"
#include "runtime/device.h"

typedef struct TuningRecord {
    const char *key;
    const char *kept;  /* the config that compiles use: it made a whole program faster */
    const char *best;  /* the fastest in trials, perhaps not yet confirmed in a whole program */
    const char *sizes; /* of the inputs in those trials, if the layer's work depends on them */
    VEC(const char *) tried;
} TuningRecord;

typedef enum LibraryState { LIBRARY_UNKNOWN, LIBRARY_OPEN, LIBRARY_ABSENT } LibraryState;

typedef struct TuningRecords {
    Arena *arena;
    Device *device;
    Cache cache;
    const char *heading; /* of every key in the cache */
    LibraryState library;
    Map by_key;
} TuningRecords;

/* Without `may_use_library`, records that need the backend's matmul library count as absent. */
TuningRecords *records_open(Arena *arena, Device *device, const pf_options *options,
                            bool may_use_library);
/* Opens the library if need be. */
bool records_have_library(TuningRecords *records);

/* Gives a blank record unless the cache has a valid one. */
TuningRecord *record_of(TuningRecords *records, const char *key);
void record_save(const TuningRecords *records, const TuningRecord *record);

/* For CodegenOptions.config_for. */
const char *kept_config(void *records, const char *key);
const char *best_config(void *records, const char *key);

#endif
