#include "runtime/parts.h"

#include "base/parallel.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

/* A compiler takes about as long to start as to get through this many instructions. */
enum { LEAST_INSTRUCTIONS = 2500 };
/* What a kernel costs besides, counted as instructions. */
enum { KERNEL_COST = 200 };

static const char magic[8] = {'P', 'F', 'P', 'A', 'R', 'T', 'S', '1'};

static int64_t cost_of(const pf_module_source *source, int first) {
    int64_t cost = 0;
    for (int i = first; i < source->kernel_count; i++) {
        cost += KERNEL_COST + source->kernels[i]->instruction_count;
    }
    return cost;
}

int parts_wanted(const Device *device, const pf_module_source *source) {
    const bool may_divide = device->info.features & PF_HAS_CONCURRENT_COMPILE;
    return may_divide ? parallel_parts(cost_of(source, 0), LEAST_INSTRUCTIONS) : 1;
}

static Parts divide(Arena *arena, const pf_module_source *source, int most) {
    Parts parts = {0};
    for (int next = 0; next < source->kernel_count;) {
        const int64_t share = cost_of(source, next) / (most - parts.count);
        Part part = {.first = next};
        for (int64_t cost = 0; cost < share && next < source->kernel_count; part.count++) {
            cost += KERNEL_COST + source->kernels[next++]->instruction_count;
        }
        PUSH(arena, parts, part);
    }
    return parts;
}

/* The printer puts the kernels last, each after an empty line and with none inside. */
static size_t kernel_offset(const pf_module_source *source, int kernel) {
    size_t at = strlen(source->text);
    for (int left = source->kernel_count - kernel; left > 0;) {
        if (at < 2) {
            fail(PF_BAD_INPUT, "the source has fewer kernels than the plan");
        }
        at--;
        left -= source->text[at] == '\n' && source->text[at - 1] == '\n';
    }
    return at;
}

pf_module_source part_source(Arena *arena, const pf_module_source *whole, const Part *part) {
    pf_module_source source = *whole;
    source.kernels += part->first;
    source.kernel_count = part->count;
    if (whole->text && part->count < whole->kernel_count) {
        const size_t start = kernel_offset(whole, part->first);
        Text text = {.arena = arena};
        text_append(&text, whole->text, kernel_offset(whole, 0));
        text_append(&text, whole->text + start,
                    kernel_offset(whole, part->first + part->count) - start);
        source.text = text_string(&text);
    }
    return source;
}

typedef struct PartJob {
    const Device *device;
    pf_module_source source;
    void *binary;
    size_t bytes;
    pf_status status;
    pf_report report;
} PartJob;

static void compile(void *jobs, int part) {
    PartJob *job = (PartJob *)jobs + part;
    void *binary = NULL;
    job->status = job->device->backend.compile(job->device->handle, &job->source, &binary,
                                               &job->bytes, &job->report);
    job->binary = job->status == PF_OK ? binary : NULL;
}

static void free_binary(void *job) {
    free(((PartJob *)job)->binary);
}

static void append_number(Text *text, uint64_t number) {
    text_append(text, &number, sizeof number);
}

Bytes parts_compile(Arena *arena, Device *device, const pf_module_source *source, int most) {
    const Parts parts = divide(arena, source, most);
    PartJob *jobs = NEW_ARRAY(arena, PartJob, parts.count);
    for (int i = 0; i < parts.count; i++) {
        jobs[i] = (PartJob){device, part_source(arena, source, &parts.items[i])};
        arena_defer(arena, free_binary, &jobs[i]);
    }
    parallel_run(parts.count, compile, jobs);
    for (int i = 0; i < parts.count; i++) {
        device->report = jobs[i].report;
        device_check(device, jobs[i].status);
    }
    if (parts.count == 1) {
        return (Bytes){jobs[0].binary, jobs[0].bytes};
    }
    Text joined = {.arena = arena};
    text_append(&joined, magic, sizeof magic);
    append_number(&joined, (uint64_t)parts.count);
    for (int i = 0; i < parts.count; i++) {
        append_number(&joined, (uint64_t)parts.items[i].count);
        append_number(&joined, jobs[i].bytes);
        text_append(&joined, jobs[i].binary, jobs[i].bytes);
    }
    return (Bytes){(const uint8_t *)joined.data, joined.length};
}

/* Gives UINT64_MAX, which fits nothing, past the end. */
static uint64_t take_number(Bytes *rest) {
    uint64_t number = UINT64_MAX;
    if (rest->size >= sizeof number) {
        memcpy(&number, rest->data, sizeof number);
        *rest = (Bytes){rest->data + sizeof number, rest->size - sizeof number};
    }
    return number;
}

Parts parts_of_binary(Arena *arena, Bytes binary, int kernel_count) {
    Parts parts = {0};
    if (binary.size < sizeof magic || memcmp(binary.data, magic, sizeof magic) != 0) {
        PUSH(arena, parts, (Part){0, kernel_count, binary});
        return parts;
    }
    Bytes rest = {binary.data + sizeof magic, binary.size - sizeof magic};
    int first = 0;
    for (uint64_t left = take_number(&rest); left > 0; left--) {
        const uint64_t kernels = take_number(&rest), bytes = take_number(&rest);
        if (kernels == 0 || kernels > (uint64_t)(kernel_count - first) || bytes > rest.size) {
            return (Parts){0};
        }
        /* A copy, since a backend may expect malloc's alignment. */
        PUSH(arena, parts,
             (Part){first, (int)kernels, {arena_copy(arena, rest.data, bytes, 1), bytes}});
        first += (int)kernels;
        rest = (Bytes){rest.data + bytes, rest.size - bytes};
    }
    return first == kernel_count ? parts : (Parts){0};
}
