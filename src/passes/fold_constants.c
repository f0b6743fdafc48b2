/* Computes what depends only on weights, as long as that makes the data no larger. Views of
 * weights stay views, and what is made from nothing, such as arange, stays a node. */
#include "passes/evaluate.h"
#include "passes/query.h"
#include "passes/run.h"
#include "passes/side_table.h"

enum {
    MAX_VIEW_DEPTH = 64,
    SMALL_BYTES = 4096 /* results up to this size are folded even if they grow */
};

typedef struct Known {
    bool constant;
    bool from_weight; /* not just from numbers */
    int view_depth;
    int64_t stored_bytes; /* of the distinct elements behind it */
    Arena *memory;        /* of a constant that was made here */
} Known;

typedef struct Folder {
    PassRun *run;
    SideTable known;
    Arena *scratch;
    Values made;
} Folder;

/* What is known of all the operands of one node. */
typedef struct Operands {
    Folder *folder;
    Known all;
} Operands;

static Known *known_of(Folder *f, const Value *value) {
    return side_record(&f->known, value->id);
}

static void add_operand(void *data, Arg *operand) {
    Operands *operands = data;
    const Known *known = known_of(operands->folder, operand->value);
    operands->all.constant &= known->constant;
    operands->all.from_weight |= known->from_weight;
    operands->all.view_depth = known->view_depth;
    operands->all.stored_bytes += known->stored_bytes;
}

static bool has_constant_numbers(const Node *node) {
    for (int i = 0; i < node->arg_count; i++) {
        const Arg *arg = &node->args[i];
        if ((arg->kind == ARG_INT || arg->kind == ARG_BOOL) && !size_is_constant(arg->size)) {
            return false;
        }
        for (int k = 0; arg->kind == ARG_INTS && k < arg->ints.count; k++) {
            if (!size_is_constant(arg->ints.items[k])) {
                return false;
            }
        }
    }
    return shape_is_constant(&node->results.items[0]->shape);
}

static int64_t bytes_of(const Value *value) {
    return size_times(shape_count(&value->shape), dtype_bytes(value->dtype)).constant;
}

static void note_weight(Folder *f, const Value *value) {
    const Tensor *data = value->data;
    int64_t count = 1, span = 1; /* strides may be zero, or overlap */
    for (int d = 0; d < data->rank; d++) {
        count *= data->strides[d] ? data->sizes[d] : 1;
        span += count ? (data->sizes[d] - 1) * data->strides[d] : 0;
    }
    const int64_t bytes = dtype_bytes(data->dtype) * (count < span ? count : span);
    *known_of(f, value) = (Known){.constant = true, .from_weight = true, .stored_bytes = bytes};
}

static Tensor data_of(void *folder, const Value *value) {
    Folder *f = folder;
    if (!value->node) {
        return *value->data;
    }
    if (value->node->op->id == OP_FULL) {
        return evaluate_free(f->scratch, value->node, NULL);
    }
    const Tensor self = data_of(f, get_self(value->node));
    return evaluate_free(f->scratch, value->node, &self);
}

/* The folded copy takes the place of the file's pages. */
static void release_operand(void *folder, Arg *operand) {
    (void)folder;
    const Value *input = viewed_input(operand->value);
    if (input) {
        tensor_release_pages(input->data);
    }
}

static void fold(Folder *f, Node *node) {
    const Value *result = node->results.items[0];
    int64_t sizes[MAX_RANK];
    for (int d = 0; d < result->shape.rank; d++) {
        sizes[d] = result->shape.dims[d].constant;
    }
    Arena *arena = f->run->program->arena;
    Arena *memory = bytes_of(result) > SMALL_BYTES ? arena_new(arena) : NULL;
    const Tensor data =
        tensor_new(memory ? memory : arena, result->dtype, result->shape.rank, sizes);
    compute(f->scratch, node, &data, data_of, f);
    arena_clear(f->scratch);
    node_each_operand(node, release_operand, f);
    Value *constant = graph_add_constant(node->graph, result->name, &data);
    note_weight(f, constant);
    known_of(f, constant)->memory = memory;
    PUSH(f->run->arena, f->made, constant);
    node_replace_first(node, constant);
    count_rewrite(f->run, "fold");
}

static bool is_worth_folding(const Node *node, const Known *operands) {
    const int64_t bytes = bytes_of(node->results.items[0]);
    /* Padding, and a cat with zeroes, add a little by their nature. */
    const bool pads = node->op->id == OP_CONSTANT_PAD || node->op->id == OP_CAT;
    /* A sum over a broadcast could take any time. */
    const bool slow =
        node->op->id == OP_SUM && bytes_of(get_self(node)) > operands->stored_bytes + SMALL_BYTES;
    return operands->from_weight && !slow &&
           (bytes <= SMALL_BYTES || bytes / (pads ? 2 : 1) <= operands->stored_bytes);
}

static void visit(Folder *f, Node *node) {
    Operands operands = {f, {.constant = true}};
    node_each_operand(node, add_operand, &operands);
    if (!operands.all.constant || node->results.count != 1 || !has_constant_numbers(node) ||
        node_takes_complex(node)) {
        return;
    }
    if (is_free_to_evaluate(node) && operands.all.view_depth < MAX_VIEW_DEPTH) {
        const Value *result = node->results.items[0];
        Known *known = known_of(f, result);
        *known = operands.all;
        known->view_depth++;
        if (bytes_of(result) < known->stored_bytes) {
            known->stored_bytes = bytes_of(result);
        }
    } else if (can_compute(node) && is_worth_folding(node, &operands.all)) {
        fold(f, node);
    }
}

void fold_constants(PassRun *run, Graph *graph) {
    if (graph != run->program->graph) {
        return;
    }
    Folder f = {run, SIDE_TABLE(run->arena, Known), arena_new(run->arena)};
    EACH(input, graph->inputs) {
        if (input->value && input->value->data) {
            note_weight(&f, input->value);
        }
    }
    EACH(output, graph->outputs) {
        if (output->mutated) {
            known_of(&f, output->mutated)->constant = false;
        }
    }
    EACH_NODE(node, graph) {
        visit(&f, node);
    }
    if (!f.made.count) {
        return;
    }
    remove_dead_code(run, graph);
    EACH(constant, f.made) {
        if (!(*constant)->uses) {
            arena_free(known_of(&f, *constant)->memory);
        }
    }
}
