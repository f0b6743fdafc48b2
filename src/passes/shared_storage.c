/* Buffers and parameters may be views of one storage, so that a write to one changes another. */
#include "ops/helpers.h"
#include "passes/aliasing.h"
#include "passes/query.h"

/* The addresses from a tensor's lowest element to just past its highest. */
static Range span_of(const Tensor *tensor) {
    const int64_t bytes = dtype_bytes(tensor->dtype), start = (int64_t)(intptr_t)tensor->data;
    Range span = {start, start + bytes};
    for (int d = 0; d < tensor->rank; d++) {
        const int64_t reach = (tensor->sizes[d] - 1) * tensor->strides[d] * bytes;
        *(reach < 0 ? &span.min : &span.max) += reach;
    }
    return span;
}

/* A bit for each `unit` bytes of a span. */
typedef struct Footprint {
    Range span;
    int64_t unit;
    uint8_t *bits;
} Footprint;

/* Marks the tensor's elements; or, unless `marks`, tells whether any of them is marked. */
static bool visit_elements(const Footprint *f, const Tensor *tensor, int dim, int64_t address,
                           bool marks) {
    const int64_t bytes = dtype_bytes(tensor->dtype);
    if (dim < tensor->rank) {
        for (int64_t i = 0; i < (tensor->strides[dim] ? tensor->sizes[dim] : 1); i++) {
            if (visit_elements(f, tensor, dim + 1, address + i * tensor->strides[dim] * bytes,
                               marks)) {
                return true;
            }
        }
        return false;
    }
    for (int64_t at = address; at < address + bytes; at += f->unit) {
        if (at < f->span.min || at >= f->span.max) {
            continue;
        }
        const int64_t bit = (at - f->span.min) / f->unit;
        if (marks) {
            f->bits[bit / 8] |= 1 << bit % 8;
        } else if (f->bits[bit / 8] >> bit % 8 & 1) {
            return true;
        }
    }
    return false;
}

/* Tensors that only interleave, as keys and values may, do not overlap. */
static bool overlap(Arena *arena, const Tensor *a, const Tensor *b) {
    const Range first = span_of(a), second = span_of(b);
    if (!tensor_count(a) || !tensor_count(b) || first.min >= second.max ||
        second.min >= first.max) {
        return false;
    }
    const int64_t length = first.max - first.min;
    if (a->data == b->data || tensor_count(a) > length ||
        tensor_count(b) > second.max - second.min) {
        return true; /* one that overlaps itself could take any time to go through */
    }
    Arena *scratch = arena_new(arena);
    Footprint f = {
        first, dtype_bytes(dtype_bytes(a->dtype) < dtype_bytes(b->dtype) ? a->dtype : b->dtype)};
    f.bits = arena_pages(scratch, (size_t)(length / f.unit / 8 + 1));
    visit_elements(&f, a, 0, (int64_t)(intptr_t)a->data, true);
    const bool found = visit_elements(&f, b, 0, (int64_t)(intptr_t)b->data, false);
    arena_free(scratch);
    return found;
}

static bool contains(Values values, const Value *value) {
    EACH(item, values) {
        if (*item == value) {
            return true;
        }
    }
    return false;
}

/* `first`, and the weights in use that overlap it, directly or through others. */
static Values overlapping(Arena *arena, const Graph *graph, Value *first) {
    Values group = {0};
    PUSH(arena, group, first);
    for (int i = 0; i < group.count; i++) {
        EACH(input, graph->inputs) {
            Value *other = input->value;
            if (other && other->data && other->uses && !contains(group, other) &&
                overlap(arena, group.items[i]->data, other->data)) {
                PUSH(arena, group, other);
            }
        }
    }
    return group;
}

static void set_layout(const Graph *graph, Value *value, EagerLayout layout) {
    value->layout = arena_copy(graph->arena, &layout, 1, sizeof layout);
}

/* The member that holds all the others, or else a new tensor that does. */
static Value *common_base(Graph *graph, Values group) {
    const Value *lowest = group.items[0];
    Range whole = span_of(lowest->data);
    EACH(member, group) {
        if ((*member)->dtype != lowest->dtype || !(*member)->layout) {
            fail(PF_UNSUPPORTED,
                 "the program writes to '%s', which shares memory with '%s' of another dtype; "
                 "clone one of them",
                 group.items[0]->name, (*member)->name);
        }
        const Range span = span_of((*member)->data);
        lowest = span.min < whole.min ? *member : lowest;
        whole = (Range){span.min < whole.min ? span.min : whole.min,
                        span.max > whole.max ? span.max : whole.max};
    }
    const int64_t count = (whole.max - whole.min) / dtype_bytes(lowest->dtype);
    EACH(member, group) {
        if (tensor_count((*member)->data) == count && tensor_is_dense((*member)->data)) {
            return *member;
        }
    }
    const Tensor data = tensor_dense(lowest->dtype, 1, &count, lowest->data->data);
    const Size offset = lowest->layout->offset;
    Value *base =
        graph_add_constant(graph, string_printf(graph->arena, "%s_storage", lowest->name), &data);
    set_layout(graph, base, (EagerLayout){SHAPE(1), offset});
    return base;
}

static void view_common_base(PassRun *run, Graph *graph, Values group) {
    Value *base = common_base(graph, group);
    EACH(item, group) {
        Value *member = *item;
        if (member == base) {
            continue;
        }
        Builder b = builder_at_end(graph, &no_meta);
        b.before = graph->first;
        Value *view = CALL(&b, OP_AS_STRIDED, base, &member->shape, &member->layout->strides,
                           member->layout->offset);
        set_layout(graph, view, *member->layout);
        value_replace(member, view);
        count_rewrite(run, "shared-storage");
    }
}

/* In an archive that is functional already, the updates are outputs. */
static void spell_out_updates(PassRun *run, Graph *graph) {
    for (int i = 0; i < graph->outputs.count;) {
        const Output output = graph->outputs.items[i];
        if (!output.mutated || !output.mutated->data ||
            overlapping(run->arena, graph, output.mutated).count == 1) {
            i++;
            continue;
        }
        Builder b = builder_at_end(graph, &no_meta);
        build_in_place(&b, &op_table[OP_COPY], (const Arg[]){ARG(output.mutated), *output.arg}, 2);
        graph_remove_output(graph, i);
    }
}

void expose_shared_storage(PassRun *run, Graph *graph) {
    spell_out_updates(run, graph);
    Aliasing aliasing = {0};
    Values written = {0};
    EACH_NODE(node, graph) {
        if (!node->in_place) {
            continue;
        }
        if (!aliasing.roots.arena) {
            aliasing = find_aliasing(run->arena, graph);
        }
        Value *root = storage_root(&aliasing, get_self(node));
        if (root->data && !contains(written, root)) {
            PUSH(run->arena, written, root);
        }
    }
    EACH(root, written) {
        const Values group = (*root)->uses ? overlapping(run->arena, graph, *root) : (Values){0};
        if (group.count > 1) {
            view_common_base(run, graph, group);
        }
    }
}
