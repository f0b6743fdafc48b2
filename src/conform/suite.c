#include "conform/suite.h"

#include <string.h>

typedef struct Attempt {
    void (*body)(Arena *arena, void *data);
    Arena *arena;
    void *data;
} Attempt;

static void enter(void *data) {
    const Attempt *attempt = data;
    attempt->body(attempt->arena, attempt->data);
}

static void free_error(void *error) {
    pf_error_free(error);
}

const char *suite_attempt(Suite *suite, void (*body)(Arena *arena, void *data), void *data) {
    Attempt attempt = {body, arena_new(suite->arena), data};
    pf_error *error = guard(enter, &attempt);
    arena_defer(suite->arena, free_error, error);
    device_drain(suite->device);
    arena_free(attempt.arena);
    return error ? pf_error_message(error) : NULL;
}

/* The listener gets the table as it grows, so that a driver's crash leaves a trail. */
static void tell_new_lines(Suite *suite) {
    const Listener listener = listener_of(suite->subject->options);
    tell(&listener, suite->arena, PF_MESSAGE_ROWS, "%s", text_string(suite->table) + suite->told);
    suite->told = suite->table->length;
}

void suite_start_group(Suite *suite, const char *group) {
    const pf_options *options = suite->subject->options;
    suite->group = group;
    tell(&(Listener){options->listen, options->listener}, suite->arena, PF_MESSAGE_PROGRESS,
         "checking %s", group);
}

static void start_row(const Suite *suite, const char *name) {
    text_printf(suite->table, "%-11s %-42s ", suite->group, name);
}

void suite_report(Suite *suite, const char *name, const char *failure) {
    enum { MOST_LINES = 6 }; /* of a compiler's log */
    start_row(suite, name);
    text_printf(suite->table, "%s\n", failure ? "FAILED" : "ok");
    *(failure ? &suite->failed : &suite->passed) += 1;
    for (int line = 0; failure && *failure && line < MOST_LINES; line++) {
        const int length = (int)strcspn(failure, "\n");
        text_printf(suite->table, "    %.*s\n", length, failure);
        failure += length + (failure[length] == '\n');
    }
    tell_new_lines(suite);
}

void suite_skip(Suite *suite, const char *name, const char *lacking) {
    start_row(suite, name);
    text_printf(suite->table, "skipped: no %s\n", lacking);
    suite->skipped++;
    tell_new_lines(suite);
}

int conform(Text *table, const Subject *subject) {
    Device *device = subject->open(table->arena, subject->options);
    if (device->only_compiles) {
        fail(PF_USAGE, "%s is a target to compile for; name a device that `portfire devices` lists",
             device->name);
    }
    Suite suite = {arena_new(device->arena), subject, device, table};
    text_printf(table, "%s: %s; %s\n\n", device->name, device->info.name, device->info.driver);
    tell_new_lines(&suite);
    check_entries(&suite);
    check_operations(&suite);
    check_structures(&suite);
    check_graphs(&suite);
    text_printf(table, "\n%d passed, %d failed, %d skipped\n", suite.passed, suite.failed,
                suite.skipped);
    tell_new_lines(&suite);
    arena_free(device->arena);
    return suite.failed;
}
