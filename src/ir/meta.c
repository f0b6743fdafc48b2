#include "ir/meta.h"

#include "base/map.h"

#include <stdlib.h>
#include <string.h>

const Meta no_meta = {0};

static const char merged_start[] = "{\"portfire.merged\": [";

static const char *meta_field(const Meta *meta, const char *key) {
    for (int i = 0; i < meta->field_count; i++) {
        if (string_equal(meta->fields[i].key, key)) {
            return meta->fields[i].value;
        }
    }
    return NULL;
}

/* The first comma or unmatched closing bracket outside strings and brackets, or else the end. */
static const char *item_end(const char *at) {
    int64_t depth = 0;
    for (bool quoted = false; *at; at++) {
        if (quoted) {
            quoted = *at != '"';
            at += at[0] == '\\' && at[1] ? 1 : 0;
        } else if (*at == '"') {
            quoted = true;
        } else if (*at == '(' || *at == '[' || *at == '{') {
            depth++;
        } else if (*at == ')' || *at == ']' || *at == '}') {
            if (depth-- == 0) {
                break;
            }
        } else if (*at == ',' && depth == 0) {
            break;
        }
    }
    return at;
}

/* The stack is "key,path,class" for each module from the root down, with ';' between them. */
const char *meta_module(Arena *arena, const Meta *meta) {
    const char *stack = meta_field(meta, "nn_module_stack");
    if (!stack) {
        return "";
    }
    const char *separator = strrchr(stack, ';');
    const char *path = item_end(separator ? separator + 1 : stack);
    if (*path++ != ',') {
        return "";
    }
    static const char root[] = "L['self']"; /* as a strict export spells it */
    if (string_starts_with(path, root)) {
        path += strlen(root);
        path += *path == '.' ? 1 : 0;
    }
    return string_printf(arena, "%.*s", (int)(item_end(path) - path), path);
}

/* Installed, or in a checkout. A folder of the user's may be called "torch" too. */
static bool is_in_pytorch(const char *path, size_t length) {
    static const char *const marks[] = {"-packages/torch/", "/torch/nn/", "/torch/_"};
    for (int i = 0; i < COUNT_OF(marks); i++) {
        if (memmem(path, length, marks[i], strlen(marks[i]))) {
            return true;
        }
    }
    return false;
}

const char *meta_source_line(Arena *arena, const Meta *meta) {
    static const char opening[] = "File \"", middle[] = "\", line ";
    const char *name = NULL, *name_end = NULL;
    const char *path = meta_field(meta, "stack_trace");
    while (path && (path = strstr(path, opening))) {
        path += strlen(opening);
        const size_t length = strcspn(path, "\"\n");
        if (string_starts_with(path + length, middle) && !is_in_pytorch(path, length)) {
            const char *slash = memrchr(path, '/', length);
            name = slash ? slash + 1 : path;
            name_end = path + length;
        }
    }
    if (!name) {
        return "";
    }
    return string_printf(arena, "%.*s:%ld", (int)(name_end - name), name,
                         strtol(name_end + strlen(middle), NULL, 10));
}

const char *meta_describe(Arena *arena, const Meta *meta, const char *op) {
    const char *module = meta_module(arena, meta), *line = meta_source_line(arena, meta);
    return string_printf(arena, "%s%s%s%s%s", meta->op ? meta->op : op, *module ? " in " : "",
                         module, *line ? " at " : "", line);
}

const Meta *meta_with_custom(Arena *arena, const Meta *meta, const char *custom) {
    Meta *copy = arena_copy(arena, meta, 1, sizeof *meta);
    copy->custom = string_copy(arena, custom);
    return copy;
}

typedef struct Merger {
    Arena *scratch;
    Map seen_metas, seen_parts, seen_tags;
    VEC(const Meta *) parts;
    Text tags; /* with commas between them */
} Merger;

static bool is_new(Map *seen, const void *key, size_t bytes) {
    void **slot = map_slot(seen, key, bytes);
    const bool absent = !*slot;
    *slot = seen;
    return absent;
}

static void add_part(Merger *m, const Meta *part) {
    if (part != &no_meta && is_new(&m->seen_parts, (const void *)&part, sizeof(void *))) {
        PUSH(m->scratch, m->parts, part);
    }
}

static void add_tag(Merger *m, const char *tag, size_t length) {
    if (length && is_new(&m->seen_tags, tag, length)) {
        text_append(&m->tags, ", ", m->tags.length ? 2 : 0);
        text_append(&m->tags, tag, length);
    }
}

static bool is_merged_tag(const char *tag) {
    if (!string_starts_with(tag, merged_start)) {
        return false;
    }
    const char *at = item_end(tag + strlen(merged_start));
    while (*at == ',') {
        at = item_end(at + 1);
    }
    return string_equal(at, "]}");
}

/* Merged tags stay flat, also those that were read back from an archive. */
static void add_tags(Merger *m, const char *tag) {
    if (!is_merged_tag(tag)) {
        add_tag(m, tag, strlen(tag));
        return;
    }
    for (const char *at = tag + strlen(merged_start) - 1; *at != ']';) {
        const char *start = at + 1 + strspn(at + 1, " ");
        at = item_end(start);
        add_tag(m, start, (size_t)(at - start));
    }
}

static const char *merged_tag(Arena *arena, const Merger *m) {
    if (m->seen_tags.count > 1) {
        return string_printf(arena, "%s%s]}", merged_start, text_string(&m->tags));
    }
    return m->seen_tags.count ? string_copy(arena, text_string(&m->tags)) : NULL;
}

static const Meta *merge(Arena *arena, Arena *scratch, const Meta *const *metas, int count) {
    Merger m = {scratch, .seen_metas = {scratch}, .seen_parts = {scratch}, .seen_tags = {scratch},
                .tags = {scratch}};
    for (int i = 0; i < count; i++) {
        const Meta *meta = metas[i];
        if (!is_new(&m.seen_metas, (const void *)&meta, sizeof(void *))) {
            continue;
        }
        for (int p = 0; p < meta->part_count; p++) {
            add_part(&m, meta->parts[p]);
        }
        if (!meta->part_count) {
            add_part(&m, meta);
        }
        if (meta->custom) {
            add_tags(&m, meta->custom);
        }
    }
    if (m.parts.count < 2) {
        return m.parts.count ? m.parts.items[0] : &no_meta;
    }
    Meta *merged = arena_copy(arena, m.parts.items[0], 1, sizeof *merged);
    merged->custom = merged_tag(arena, &m);
    merged->parts =
        arena_copy(arena, (const void *)m.parts.items, (size_t)m.parts.count, sizeof(void *));
    merged->part_count = m.parts.count;
    return merged;
}

const Meta *meta_merge(Arena *arena, const Meta *const *metas, int count) {
    int same = 0;
    while (same < count && metas[same] == metas[0]) {
        same++;
    }
    if (same == count) {
        return count ? metas[0] : &no_meta;
    }
    Arena *scratch = arena_new(arena);
    const Meta *merged = merge(arena, scratch, metas, count);
    arena_free(scratch);
    return merged;
}
