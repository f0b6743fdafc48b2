/* A model's signature, sizes and operators, for people and as JSON. */
#include "base/printable.h"
#include "frontend/archive.h"
#include "inspect/graph/reports.h"
#include "ir/print.h"
#include "passes/passes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct Tally {
    const char *op;
    int count;
} Tally;

typedef VEC(Tally) Tallies;

/* An entry of the signature. */
typedef struct SignatureRow {
    const char *name, *type;
    const Value *value; /* NULL for a literal */
} SignatureRow;

typedef VEC(SignatureRow) SignatureRows;

typedef struct Overview {
    SignatureRows inputs, outputs, mutated_inputs, state;
    int64_t weight_count, weight_elements, weight_bytes;
    NodeList nodes;
    Tallies operators;
} Overview;

static int most_first(const void *left, const void *right) {
    const Tally *a = left;
    const Tally *b = right;
    return a->count != b->count ? b->count - a->count : strcmp(a->op, b->op);
}

static Tallies tally_operators(Arena *arena, NodeList nodes) {
    Map by_name = {.arena = arena};
    Tallies tallies = {.items = NEW_ARRAY(arena, Tally, 2 * OP_COUNT)}; /* with in-place forms */
    EACH(node, nodes) {
        const char *op = node_target(arena, *node);
        Tally *tally = map_get_name(&by_name, op);
        if (!tally) {
            tally = &tallies.items[tallies.count++];
            tally->op = op;
            map_put_name(&by_name, op, tally);
        }
        tally->count++;
    }
    qsort(tallies.items, (size_t)tallies.count, sizeof(Tally), most_first);
    return tallies;
}

static SignatureRow value_row(Arena *arena, const char *name, const Value *value) {
    return (SignatureRow){name, type_string(arena, value), value};
}

static SignatureRow arg_row(Arena *arena, const char *name, const Arg *arg) {
    if (arg->kind == ARG_VALUE) {
        return value_row(arena, name, arg->value);
    }
    Text text = {.arena = arena};
    arg_print(&text, arg);
    return (SignatureRow){name, text_string(&text), NULL};
}

/* Counts tied weights once. */
static void add_weight(Overview *overview, Map *seen, const Tensor *data) {
    void **slot = map_slot(seen, (const void *)&data->data, sizeof data->data);
    if (*slot) {
        return;
    }
    *slot = overview;
    overview->weight_count++;
    overview->weight_elements += tensor_count(data);
    overview->weight_bytes += (int64_t)tensor_bytes(data);
}

static void add_mutation(Arena *arena, Overview *overview, const Graph *graph, const Value *value) {
    EACH(input, graph->inputs) {
        if (input->value == value && input->kind == INPUT_USER) {
            PUSH(arena, overview->mutated_inputs, value_row(arena, input->name, value));
        } else if (input->value == value) {
            PUSH(arena, overview->state, value_row(arena, input->target, value));
        }
    }
}

/* A default export does not say what it writes to until it is functionalised. */
static void add_mutations(Arena *arena, Overview *overview, const Program *program) {
    if (!program->functional) {
        Program *copy = program_copy(arena, program);
        run_passes(copy, "functionalize", NULL);
        program = copy;
    }
    EACH(output, program->graph->outputs) {
        if (output->kind == OUTPUT_MUTATION) {
            add_mutation(arena, overview, program->graph, output->mutated);
        }
    }
}

static Overview survey(Arena *arena, const Program *program) {
    Overview overview = {.nodes = list_nodes(arena, program)};
    overview.operators = tally_operators(arena, overview.nodes);
    Map seen = {.arena = arena};
    EACH(input, program->graph->inputs) {
        if (input->kind == INPUT_USER) {
            PUSH(arena, overview.inputs, value_row(arena, input->name, input->value));
        } else if (input->kind == INPUT_SPECIALISED) {
            PUSH(arena, overview.inputs, arg_row(arena, input->name, &input->literal));
        } else if (input->value->data) {
            add_weight(&overview, &seen, input->value->data);
        }
    }
    EACH(output, program->graph->outputs) {
        const char *name = string_printf(arena, "output_%d", overview.outputs.count);
        if (output->kind == OUTPUT_USER) {
            PUSH(arena, overview.outputs, arg_row(arena, name, output->arg));
        }
    }
    add_mutations(arena, &overview, program);
    return overview;
}

static void print_rows(Text *text, const char *title, SignatureRows rows) {
    if (rows.count) {
        text_printf(text, "%s\n", title);
    }
    EACH(row, rows)
        text_printf(text, "  %-20s %s%s\n", printable(text->arena, row->name),
                    row->value ? "" : "= ", printable(text->arena, row->type));
}

static void print_sizes(Text *text, const Program *program) {
    if (program->symbols.count) {
        text_printf(text, "sizes\n");
    }
    EACH(symbol, program->symbols) {
        Range range = (*symbol)->range;
        text_printf(text, "  %-20s", printable(text->arena, (*symbol)->name));
        if (range.min != INT64_MIN) {
            text_printf(text, " from %" PRId64, range.min);
        }
        if (range.max != INT64_MAX) {
            text_printf(text, " up to %" PRId64, range.max);
        }
        text_printf(text, "\n");
    }
    if (program->requirements.count) {
        text_printf(text, "requirements\n");
    }
    EACH(requirement, program->requirements)
        text_printf(text, "  %s\n", printable(text->arena, requirement->message));
}

void report_summary(Text *text, const Program *program) {
    Overview overview = survey(text->arena, program);
    const char *version = archive_facts(program).torch_version;
    if (version) {
        text_printf(text, "exported by torch %s\n", printable(text->arena, version));
    }
    if (program->custom) {
        text_printf(text, "tag %s\n", printable(text->arena, program->custom));
    }
    print_rows(text, "inputs", overview.inputs);
    print_rows(text, "outputs", overview.outputs);
    print_rows(text, "mutated inputs", overview.mutated_inputs);
    print_rows(text, "state", overview.state);
    print_sizes(text, program);
    text_printf(text, "weights\n  %" PRId64 " tensors, %" PRId64 " elements, %.2f MB\n",
                overview.weight_count, overview.weight_elements,
                (double)overview.weight_bytes / 1e6);
    text_printf(text, "operators, in %d nodes\n", overview.nodes.count);
    EACH(tally, overview.operators)
        text_printf(text, "  %6d %s\n", tally->count, tally->op);
}

static void json_field(Text *text, const char *before, const char *key, const char *string) {
    text_printf(text, "%s\"%s\": ", before, key);
    json_quote(text, string);
}

static void json_shape(Text *text, const Value *value) {
    text_printf(text, ", \"dtype\": \"%s\", \"shape\": [", dtype_name(value->dtype));
    for (int dim = 0; dim < value->shape.rank; dim++) {
        Size size = value->shape.dims[dim];
        text_printf(text, "%s", dim ? ", " : "");
        if (size_is_constant(size)) {
            size_print(text, size);
        } else {
            json_quote(text, size_string(text->arena, size));
        }
    }
    text_printf(text, "]");
}

static void json_rows(Text *text, const char *key, SignatureRows rows) {
    text_printf(text, ",\n\"%s\": [", key);
    EACH(row, rows) {
        json_field(text, row == rows.items ? "\n {" : ",\n {", "name", row->name);
        json_field(text, ", ", row->value ? "type" : "value", row->type);
        if (row->value && row->value->kind == VALUE_TENSOR) {
            json_shape(text, row->value);
        }
        text_printf(text, "}");
    }
    text_printf(text, "]");
}

static void json_bound(Text *text, const char *key, int64_t bound) {
    if (bound == INT64_MIN || bound == INT64_MAX) {
        text_printf(text, ", \"%s\": null", key);
    } else {
        text_printf(text, ", \"%s\": %" PRId64, key, bound);
    }
}

static void json_sizes(Text *text, const Program *program) {
    text_printf(text, ",\n\"sizes\": [");
    EACH(symbol, program->symbols) {
        json_field(text, symbol == program->symbols.items ? "{" : ", {", "name", (*symbol)->name);
        json_bound(text, "min", (*symbol)->range.min);
        json_bound(text, "max", (*symbol)->range.max);
        text_printf(text, "}");
    }
    text_printf(text, "]");
}

static void json_nodes(Text *text, NodeList nodes) {
    Arena *arena = text->arena;
    text_printf(text, ",\n\"nodes\": [");
    EACH(item, nodes) {
        const Node *node = *item;
        json_field(text, item == nodes.items ? "\n {" : ",\n {", "name", node->name);
        json_field(text, ", ", "op", node_target(arena, node));
        json_field(text, ", ", "graph", node->graph->name);
        json_field(text, ", ", "module", meta_module(arena, node->meta));
        json_field(text, ", ", "source_line", meta_source_line(arena, node->meta));
        json_field(text, ", ", "tag", node->meta->custom);
        text_printf(text, "}");
    }
    text_printf(text, "]");
}

void report_json(Text *text, const Program *program) {
    Overview overview = survey(text->arena, program);
    ArchiveFacts facts = archive_facts(program);
    json_field(text, "{", "torch_version", facts.torch_version);
    json_field(text, ",\n", "tag", program->custom);
    json_rows(text, "inputs", overview.inputs);
    json_rows(text, "outputs", overview.outputs);
    json_rows(text, "mutated_inputs", overview.mutated_inputs);
    json_rows(text, "state", overview.state);
    json_field(text, ",\n", "input_tree", facts.input_tree);
    json_field(text, ",\n", "output_tree", facts.output_tree);
    json_field(text, ",\n", "argument_names", facts.argument_names);
    json_field(text, ",\n", "named_tuples", facts.named_tuples);
    json_sizes(text, program);
    text_printf(text, ",\n\"weight_bytes\": %" PRId64 ",\n\"operators\": {", overview.weight_bytes);
    EACH(tally, overview.operators)
        text_printf(text, "%s\"%s\": %d", tally == overview.operators.items ? "" : ", ", tally->op,
                    tally->count);
    text_printf(text, "}");
    json_nodes(text, overview.nodes);
    text_printf(text, "}\n");
}
