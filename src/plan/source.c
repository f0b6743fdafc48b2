#include "plan/source.h"

#include "base/text.h"
#include "kernel/print.h"

enum { MAX_LISTED_ORIGINS = 24, MAX_QUOTED_BYTES = 160 };

/* Appends the archive's text to a line comment. Nothing may end that line, join it to the next
 * (a backslash, also as the trigraph ??/), or look like the end of a block comment. */
static void quote(Text *text, const char *label, const char *untrusted) {
    if (!untrusted || !*untrusted) {
        return;
    }
    text_printf(text, "%s", label);
    size_t i = 0;
    for (; untrusted[i] && i < MAX_QUOTED_BYTES; i++) {
        const char c = untrusted[i], before = text->data[text->length - 1];
        const bool safe = c >= ' ' && c <= '~' && c != '\\' && !(c == '?' && before == '?') &&
                          !(c == '/' && before == '*') && !(c == '*' && before == '/');
        text_append(text, safe ? &c : "_", 1);
    }
    if (untrusted[i]) {
        text_printf(text, "...");
    }
}

static void print_origin(Text *text, const Origin *origin) {
    text_printf(text, "//");
    quote(text, " ", origin->name);
    quote(text, " = ", origin->op);
    quote(text, ", in ", origin->module);
    quote(text, ", at ", origin->source_line);
    quote(text, ", tagged ", origin->custom);
    text_printf(text, "\n");
}

static void print_origins(Arena *arena, Text *text, const Plan *plan, int kernel) {
    bool *seen = NEW_ARRAY(arena, bool, plan->origins.count);
    int count = 0;
    EACH(step, plan->steps) {
        if (step->kind != STEP_LAUNCH || step->kernel != kernel) {
            continue;
        }
        EACH(origin, step->origins) {
            if (!seen[*origin] && count++ < MAX_LISTED_ORIGINS) {
                print_origin(text, &plan->origins.items[*origin]);
            }
            seen[*origin] = true;
        }
    }
    if (count > MAX_LISTED_ORIGINS) {
        text_printf(text, "// and %d more nodes\n", count - MAX_LISTED_ORIGINS);
    }
}

const char *print_kernels(Arena *arena, const Plan *plan, const pf_dialect *dialect) {
    return print_source(arena, plan->kernels.items, plan->kernels.count, dialect, NULL);
}

const char *print_kernels_with_origins(Arena *arena, const Plan *plan, const pf_dialect *dialect) {
    Arena *scratch = arena_new(arena), *of_kernel = arena_new(scratch);
    const char **comments = NEW_ARRAY(scratch, const char *, plan->kernels.count);
    for (int i = 0; i < plan->kernels.count; i++) {
        Text comment = {.arena = scratch};
        print_origins(of_kernel, &comment, plan, i);
        comments[i] = text_string(&comment);
        arena_clear(of_kernel);
    }
    const char *source =
        print_source(arena, plan->kernels.items, plan->kernels.count, dialect, comments);
    arena_free(scratch);
    return source;
}
