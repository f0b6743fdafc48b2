/* Where a run's time goes: as tables, and as a trace. */
#include "base/map.h"
#include "base/printable.h"
#include "inspect/plan/reports.h"
#include "plan/collective.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { NODES_NAMED = 4 };

typedef struct ProfileRow {
    const char *name;
    const Step *first;
    int launches;
    double seconds, flops, bytes;
} ProfileRow;

typedef struct Table {
    Map by_name;
    VEC(ProfileRow *) rows;
} Table;

static const char *work_name(Arena *arena, const Plan *plan, const Step *step) {
    if (launch_name(plan, step)) {
        return launch_name(plan, step);
    }
    const Step *start = step->kind == STEP_WAIT ? &plan->steps.items[step->destination] : step;
    return string_printf(arena, "%s %s", step == start ? "start" : "await",
                         collective_kind_name(start->collective.kind));
}

static void add_timing(Table *table, const char *name, const Step *step, const Timing *timing) {
    Arena *arena = table->by_name.arena;
    ProfileRow *row = map_get_name(&table->by_name, name);
    if (!row) {
        row = NEW(arena, ProfileRow);
        *row = (ProfileRow){.name = name, .first = step};
        map_put_name(&table->by_name, name, row);
        PUSH(arena, table->rows, row);
    }
    row->launches++;
    row->seconds += timing->seconds;
    row->flops += (double)timing->flops;
    row->bytes += (double)timing->bytes;
}

/* The length of the longest dotted path that `path` (cut to `length`) and `other` both lie in. */
static size_t shared_path(const char *path, size_t length, const char *other) {
    size_t shared = 0;
    for (size_t i = 0; i <= length; i++) {
        if ((i == length || path[i] == '.') && (other[i] == '\0' || other[i] == '.')) {
            shared = i;
        }
        if (i == length || path[i] != other[i]) {
            break;
        }
    }
    return shared;
}

/* The innermost module that holds all of the step's nodes that are in any. */
static const char *module_of(Arena *arena, const Plan *plan, const Step *step) {
    const char *path = NULL;
    size_t length = 0;
    EACH(origin, step->origins) {
        const char *module = plan->origins.items[*origin].module;
        if (!*module) {
            continue;
        }
        length = path ? shared_path(path, length, module) : strlen(module);
        path = module;
    }
    return length ? string_printf(arena, "%.*s", (int)length, path) : "(top level)";
}

static int slowest_first(const void *left, const void *right) {
    const ProfileRow *a = *(ProfileRow *const *)left;
    const ProfileRow *b = *(ProfileRow *const *)right;
    int order = (a->seconds < b->seconds) - (a->seconds > b->seconds);
    return order ? order : strcmp(a->name, b->name);
}

static void print_nodes(Text *text, const Plan *plan, const Step *step) {
    for (int i = 0; i < step->origins.count && i < NODES_NAMED; i++) {
        text_printf(text, "%s%s", i ? ", " : "  <- ",
                    printable(text->arena, plan->origins.items[step->origins.items[i]].name));
    }
    if (step->origins.count > NODES_NAMED) {
        text_printf(text, ", ...");
    }
}

/* With a plan, each row also names the nodes of its first launch. */
static void print_table(Text *text, const Table *table, const char *title, const Plan *plan) {
    double total = 0;
    EACH(row, table->rows)
        total += (*row)->seconds;
    if (table->rows.count) {
        qsort((void *)table->rows.items, (size_t)table->rows.count, sizeof(ProfileRow *),
              slowest_first);
    }
    text_printf(text, "%9s %6s %8s %8s %8s  %s\n", "ms", "share", "launches", "GFLOP/s", "GB/s",
                title);
    EACH(item, table->rows) {
        const ProfileRow *row = *item;
        double giga = row->seconds > 0 ? 1e-9 / row->seconds : 0;
        text_printf(text, "%9.3f %5.1f%% %8d %8.1f %8.1f  %s", 1e3 * row->seconds,
                    total > 0 ? 100 * row->seconds / total : 0, row->launches, giga * row->flops,
                    giga * row->bytes, printable(text->arena, row->name));
        if (plan) {
            print_nodes(text, plan, row->first);
        }
        text_printf(text, "\n");
    }
    text_printf(text, "%9.3f in all\n", 1e3 * total);
}

void report_profile(Text *text, const Plan *plan, const Timeline *timeline) {
    Table kernels = {.by_name = {.arena = text->arena}};
    Table modules = {.by_name = {.arena = text->arena}};
    EACH(timing, timeline->launches) {
        const Step *step = &plan->steps.items[timing->step];
        add_timing(&kernels, work_name(text->arena, plan, step), step, timing);
        add_timing(&modules, module_of(text->arena, plan, step), step, timing);
    }
    print_table(text, &kernels, "kernel", plan);
    text_printf(text, "\n");
    print_table(text, &modules, "module", NULL);
}

static void trace_origin(Text *text, const Origin *origin) {
    const char *const keys[] = {"name", "op", "module", "source_line", "tag"};
    const char *const values[] = {origin->name, origin->op, origin->module, origin->source_line,
                                  origin->custom};
    for (int i = 0; i < COUNT_OF(keys); i++) {
        text_printf(text, "%s\"%s\": ", i ? ", " : "{", keys[i]);
        json_quote(text, values[i]);
    }
    text_printf(text, "}");
}

void report_trace(Text *text, const Plan *plan, const Timeline *timeline) {
    double microseconds = 0;
    text_printf(text, "{\"displayTimeUnit\": \"ms\", \"traceEvents\": [");
    EACH(timing, timeline->launches) {
        const Step *step = &plan->steps.items[timing->step];
        text_printf(text, "%s\n{\"name\": ", timing == timeline->launches.items ? "" : ",");
        json_quote(text, work_name(text->arena, plan, step));
        text_printf(text, ", \"cat\": ");
        json_quote(text, module_of(text->arena, plan, step));
        /* Nanoseconds, written without printf's %f, whose decimal point follows the locale. */
        text_printf(text,
                    ", \"ph\": \"X\", \"pid\": 0, \"tid\": 0, \"ts\": %.0fe-3, \"dur\": %.0fe-3, "
                    "\"args\": {\"fastest_dur\": %.0fe-3, \"flops\": %" PRId64
                    ", \"bytes\": %" PRId64 ", \"nodes\": [",
                    1e3 * microseconds, 1e9 * timing->seconds, 1e9 * timing->fastest_seconds,
                    timing->flops, timing->bytes);
        EACH(origin, step->origins) {
            text_printf(text, "%s", origin == step->origins.items ? "" : ", ");
            trace_origin(text, &plan->origins.items[*origin]);
        }
        text_printf(text, "]}}");
        microseconds += 1e6 * timing->seconds;
    }
    text_printf(text, "\n]}\n");
}
