#include "ir/print.h"

#include "ir/args.h"

#include <math.h>
#include <string.h>

void type_print(Text *text, const Value *value) {
    if (value->kind == VALUE_TENSOR) {
        text_printf(text, "%s", dtype_name(value->dtype));
        shape_print(text, &value->shape);
    } else if (value->kind == VALUE_FLOAT) {
        text_printf(text, "float");
    } else {
        text_printf(text, "%s(", value->kind == VALUE_INT ? "int" : "bool");
        size_print(text, value->size);
        text_printf(text, ")");
    }
}

const char *type_string(Arena *arena, const Value *value) {
    Text text = {.arena = arena};
    type_print(&text, value);
    return text_string(&text);
}

/* Text from an archive must not break a line or steer a terminal. */
static void print_plain(Text *text, const char *string) {
    for (const unsigned char *at = (const unsigned char *)string; *at; at++) {
        if (*at < ' ' || *at == 0x7f) {
            text_printf(text, "\\x%02x", *at);
        } else {
            text_append(text, at, 1);
        }
    }
}

static void print_real(Text *text, double real) {
    const bool whole = fabs(real) < 1e15 && real == trunc(real);
    text_printf(text, whole ? "%.1f" : "%.9g", real);
}

static void print_items(Text *text, const Arg *arg) {
    const int count = arg->kind == ARG_INTS ? arg->ints.count : arg->list.count;
    text_printf(text, "[");
    for (int i = 0; i < count; i++) {
        text_printf(text, "%s", i ? ", " : "");
        if (arg->kind == ARG_INTS) {
            size_print(text, arg->ints.items[i]);
        } else {
            arg_print(text, &arg->list.items[i]);
        }
    }
    text_printf(text, "]");
}

void arg_print(Text *text, const Arg *arg) {
    static const char *const formats[] = {[FORMAT_CONTIGUOUS] = "contiguous_format",
                                          [FORMAT_CHANNELS_LAST] = "channels_last",
                                          [FORMAT_CHANNELS_LAST_3D] = "channels_last_3d",
                                          [FORMAT_PRESERVE] = "preserve_format"};
    switch (arg->kind) {
    case ARG_NONE: text_printf(text, "None"); break;
    case ARG_VALUE: print_plain(text, arg->value->name); break;
    case ARG_BOOL:
    case ARG_INT:
        if (arg->kind == ARG_BOOL && size_is_constant(arg->size)) {
            text_printf(text, "%s", arg->size.constant ? "True" : "False");
        } else {
            size_print(text, arg->size);
        }
        break;
    case ARG_FLOAT: print_real(text, arg->real); break;
    case ARG_COMPLEX:
        text_printf(text, "complex(");
        print_real(text, arg->parts[0]);
        text_printf(text, ", ");
        print_real(text, arg->parts[1]);
        text_printf(text, ")");
        break;
    case ARG_STRING:
    case ARG_DEVICE:
        text_printf(text, "'");
        print_plain(text, arg->string);
        text_printf(text, "'");
        break;
    case ARG_DTYPE: text_printf(text, "%s", dtype_name(arg->dtype)); break;
    case ARG_LAYOUT: text_printf(text, "strided"); break;
    case ARG_MEMORY_FORMAT: text_printf(text, "%s", formats[arg->size.constant]); break;
    case ARG_INTS:
    case ARG_LIST: print_items(text, arg); break;
    case ARG_GRAPH: print_plain(text, arg->graph->name ? arg->graph->name : "graph"); break;
    }
}

static void print_definition(Text *text, const Value *value) {
    print_plain(text, value->name);
    text_printf(text, ": ");
    type_print(text, value);
}

/* One line, with no newline: "add: float32[2] = aten.add.Tensor(x, 1)". */
static void node_print(Text *text, const Node *node) {
    for (int i = 0; i < node->results.count; i++) {
        print_definition(text, node->results.items[i]);
        text_printf(text, "%s", i + 1 < node->results.count ? ", " : " = ");
    }
    text_printf(text, "%s(", node_target(text->arena, node));
    const Schema *schema = program_schema(node->graph->program, node->op);
    int printed = 0;
    for (int i = 0; i < schema->count; i++) {
        const Param *param = &schema->items[i];
        if (param->fallback && arg_same(param->fallback, &node->args[i])) {
            continue;
        }
        text_printf(text, "%s", printed ? ", " : "");
        if (param->keyword_only || printed < i) {
            text_printf(text, "%s=", param->name);
        }
        arg_print(text, &node->args[i]);
        printed++;
    }
    text_printf(text, ")");
}

static void print_input(Text *text, const Input *input) {
    static const char *const kinds[] = {[INPUT_USER] = "input",
                                        [INPUT_SPECIALISED] = "input",
                                        [INPUT_PARAMETER] = "parameter",
                                        [INPUT_BUFFER] = "buffer",
                                        [INPUT_CONSTANT] = "constant"};
    text_printf(text, "%s ", kinds[input->kind]);
    if (input->value) {
        print_definition(text, input->value);
    } else {
        print_plain(text, input->name);
        text_printf(text, " = ");
        arg_print(text, &input->literal);
    }
    if (input->target && !string_equal(input->target, input->name)) {
        text_printf(text, "  # ");
        print_plain(text, input->target);
    }
}

static void print_origin(Text *text, const Meta *meta) {
    const char *notes[] = {meta_module(text->arena, meta), meta_source_line(text->arena, meta),
                           meta->custom ? meta->custom : ""};
    const char *lead = "  # ";
    for (int i = 0; i < COUNT_OF(notes); i++) {
        if (*notes[i]) {
            text_printf(text, "%s", lead);
            print_plain(text, notes[i]);
            lead = " ";
        }
    }
}

static void print_output(Text *text, const Output *output) {
    if (output->kind == OUTPUT_MUTATION) {
        text_printf(text, "update ");
        print_plain(text, output->mutated->name);
        text_printf(text, " = ");
    } else {
        text_printf(text, "output ");
    }
    arg_print(text, output->arg);
}

static void print_graph(Text *text, const Graph *graph, int indent) {
    EACH(input, graph->inputs) {
        text_printf(text, "%*s", indent, "");
        print_input(text, input);
        text_printf(text, "\n");
    }
    EACH_NODE(node, graph) {
        text_printf(text, "%*s", indent, "");
        node_print(text, node);
        print_origin(text, node->meta);
        text_printf(text, "\n");
        EACH_SUBGRAPH(arg, node) {
            text_printf(text, "%*sgraph ", indent + 2, "");
            arg_print(text, arg);
            text_printf(text, ":\n");
            print_graph(text, arg->graph, indent + 4);
        }
    }
    EACH(output, graph->outputs) {
        text_printf(text, "%*s", indent, "");
        print_output(text, output);
        text_printf(text, "\n");
    }
}

static void print_symbol(Text *text, const Symbol *symbol) {
    text_printf(text, "size ");
    print_plain(text, symbol->name);
    if (symbol->range.min != INT64_MIN) {
        text_printf(text, " from %lld", (long long)symbol->range.min);
    }
    if (symbol->range.max != INT64_MAX) {
        text_printf(text, " to %lld", (long long)symbol->range.max);
    }
    text_printf(text, "\n");
}

void program_print(Text *text, Program *program) {
    if (program->custom) {
        text_printf(text, "# ");
        print_plain(text, program->custom);
        text_printf(text, "\n");
    }
    EACH(symbol, program->symbols) {
        print_symbol(text, *symbol);
    }
    EACH(requirement, program->requirements) {
        text_printf(text, "require ");
        size_print(text, requirement->condition);
        text_printf(text, "\n");
    }
    print_graph(text, program->graph, 0);
}
