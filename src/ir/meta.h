/* Where a node came from, and the user's tag on it. A Meta never changes, so nodes may share one.
 */
#ifndef IR_META_H
#define IR_META_H

#include "base/text.h"

typedef struct MetaField {
    const char *key, *value;
} MetaField;

typedef struct Meta {
    const char *custom;      /* JSON text exactly as it was given, or NULL */
    const char *name;        /* of the archive's node that this one stems from, or NULL */
    const char *op;          /* that node's operator, such as "aten.linear.default" */
    int result_count;        /* how many results that node had */
    const MetaField *fields; /* the archive's others: stack_trace, nn_module_stack, ... */
    int field_count;
    const struct Meta *const *parts; /* if it stands for several nodes: theirs, none with parts */
    int part_count;
} Meta;

extern const Meta no_meta;

/* Such as "layer1.0.conv1"; "" at the root or when unknown. */
const char *meta_module(Arena *arena, const Meta *meta);
/* The innermost frame of the user's own code, as "model.py:12"; "" when unknown. */
const char *meta_source_line(Arena *arena, const Meta *meta);
/* For messages, such as "aten.relu.default in layer1.0 at model.py:12". `op` serves if it has none.
 */
const char *meta_describe(Arena *arena, const Meta *meta, const char *op);

const Meta *meta_with_custom(Arena *arena, const Meta *meta, const char *custom);
/* For a node that stands for all of these. Differing tags become {"portfire.merged": [...]}. */
const Meta *meta_merge(Arena *arena, const Meta *const *metas, int count);

#endif
