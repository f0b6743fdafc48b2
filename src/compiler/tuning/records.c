/* A record is an entry of the cache with a line for each field, and then one for each trial. */
#include "compiler/tuning/records.h"

#include "codegen/codegen.h"
#include "runtime/matmul.h"

#include <string.h>

enum { FIELDS = 3 };

TuningRecords *records_open(Arena *arena, Device *device, const pf_options *options,
                            bool may_use_library) {
    const pf_device_info *info = &device->info;
    TuningRecords *records = NEW(arena, TuningRecords);
    *records = (TuningRecords){
        .arena = arena,
        .device = device,
        .cache = cache_locate(arena, options->cache_directory),
        .heading = string_printf(arena, "tuning\n%s\n%s\n%s\n%s\n%s\n%d %d\n", PORTFIRE_VERSION,
                                 device->backend.name, info->name, info->driver, info->target,
                                 info->compute_units, options->matmul),
        .library = may_use_library ? LIBRARY_UNKNOWN : LIBRARY_ABSENT,
        .by_key.arena = arena};
    return records;
}

static void open_library(void *device) {
    matmul_open(device);
}

bool records_have_library(TuningRecords *records) {
    if (records->library == LIBRARY_UNKNOWN) {
        pf_error *error = guard(open_library, records->device);
        records->library = error ? LIBRARY_ABSENT : LIBRARY_OPEN;
        pf_error_free(error);
    }
    return records->library == LIBRARY_OPEN;
}

static Bytes entry_key(const TuningRecords *records, const TuningRecord *record) {
    const char *key = string_printf(records->arena, "%s%s", records->heading, record->key);
    return (Bytes){(const uint8_t *)key, strlen(key)};
}

static bool can_be_used(TuningRecords *records, const char *config) {
    return !config_find(config, LIBRARY_CONFIG) || records_have_library(records);
}

static void read_record(TuningRecords *records, TuningRecord *record) {
    Bytes entry = cache_get(records->arena, &records->cache, entry_key(records, record));
    Text text = {.arena = records->arena};
    if (!entry.data) {
        return;
    }
    text_append(&text, entry.data, entry.size);
    TuningRecord read = {record->key};
    const char **fields[FIELDS] = {&read.kept, &read.best, &read.sizes};
    int count = 0;
    for (char *line = text.data, *end = NULL; (end = strchr(line, '\n')); line = end + 1) {
        *end = '\0';
        if (count < FIELDS) {
            *fields[count++] = line;
        } else {
            PUSH(records->arena, read.tried, line);
        }
    }
    if (count == FIELDS && can_be_used(records, read.kept) && can_be_used(records, read.best)) {
        *record = read;
    }
}

TuningRecord *record_of(TuningRecords *records, const char *key) {
    TuningRecord *record = map_get_name(&records->by_key, key);
    if (!record) {
        record = NEW(records->arena, TuningRecord);
        *record = (TuningRecord){string_copy(records->arena, key), "", "", ""};
        read_record(records, record);
        map_put_name(&records->by_key, key, record);
    }
    return record;
}

void record_save(const TuningRecords *records, const TuningRecord *record) {
    Text text = {.arena = arena_new(records->arena)};
    text_printf(&text, "%s\n%s\n%s\n", record->kept, record->best, record->sizes);
    EACH(config, record->tried) {
        text_printf(&text, "%s\n", *config);
    }
    cache_put(text.arena, &records->cache, entry_key(records, record),
              (Bytes){(const uint8_t *)text.data, text.length});
    arena_free(text.arena);
}

const char *kept_config(void *records, const char *key) {
    return record_of(records, key)->kept;
}

const char *best_config(void *records, const char *key) {
    return record_of(records, key)->best;
}
