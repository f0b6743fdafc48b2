/* A model's nodes as a Graphviz drawing, with its kernels as clusters. */
#include "base/printable.h"
#include "inspect/graph/reports.h"
#include "ir/print.h"

#include <string.h>

/* One line of a quoted label, in which Graphviz would read \, " and &. */
static void dot_line(Text *text, const char *line) {
    if (!line || !*line) {
        return;
    }
    for (const char *at = printable(text->arena, line); *at; at++) {
        if (*at == '&') {
            text_printf(text, "&amp;");
        } else {
            text_printf(text, "%s%c", strchr("\\\"", *at) ? "\\" : "", *at);
        }
    }
    text_printf(text, "\\n");
}

static void dot_node(Text *text, const Node *node) {
    Arena *arena = text->arena;
    text_printf(text, "  n%d [label=\"", node->id);
    dot_line(text, string_printf(arena, "%s = %s", node->name, node_target(arena, node)));
    if (node->results.count == 1) {
        dot_line(text, type_string(arena, node->results.items[0]));
    }
    dot_line(text, meta_module(arena, node->meta));
    dot_line(text, meta_source_line(arena, node->meta));
    dot_line(text, node->meta->custom);
    text_printf(text, "\"];\n");
}

typedef struct Drawing {
    Text *text;
    const char *target; /* of the edges being drawn */
} Drawing;

/* Weights would only crowd the picture. */
static void dot_edge(void *data, Arg *operand) {
    const Drawing *drawing = data;
    const Value *value = operand->value;
    if (value->node) {
        text_printf(drawing->text, "  n%d -> %s;\n", value->node->id, drawing->target);
    } else if (!value->data) {
        text_printf(drawing->text, "  v%d -> %s;\n", value->id, drawing->target);
    }
}

static void dot_inputs(Text *text, const Graph *graph) {
    EACH(input, graph->inputs) {
        if (!input->value || input->value->data) {
            continue;
        }
        text_printf(text, "  v%d [shape=ellipse, label=\"", input->value->id);
        dot_line(text, graph->name);
        dot_line(text, input->name);
        dot_line(text, type_string(text->arena, input->value));
        text_printf(text, "\"];\n");
    }
}

/* Dashed edges lead from a node to its subgraph's inputs, and from the outputs back. */
static void dot_subgraph(Text *text, const Node *node, const Graph *graph) {
    dot_inputs(text, graph);
    text_printf(text, "  edge [style=dashed];\n");
    EACH(input, graph->inputs) {
        if (input->value) {
            text_printf(text, "  n%d -> v%d;\n", node->id, input->value->id);
        }
    }
    EACH(output, graph->outputs) {
        if (output->arg->kind == ARG_VALUE) {
            dot_edge(&(Drawing){text, string_printf(text->arena, "n%d", node->id)}, output->arg);
        }
    }
    text_printf(text, "  edge [style=solid];\n");
}

static void dot_outputs(Text *text, const Graph *graph) {
    int position = 0;
    EACH(output, graph->outputs) {
        if (output->kind != OUTPUT_USER) {
            continue;
        }
        Drawing drawing = {text, string_printf(text->arena, "output_%d", position++)};
        text_printf(text, "  %s [shape=ellipse];\n", drawing.target);
        if (output->arg->kind == ARG_VALUE) {
            dot_edge(&drawing, output->arg);
        }
    }
}

/* Subgraphs reuse names, so the line tells their nodes apart. */
static const char *origin_key(Arena *arena, const char *name, const char *source_line) {
    return string_printf(arena, "%s %s", name, source_line);
}

static const char *key_of(Arena *arena, const Node *node) {
    return origin_key(arena, node->meta->name ? node->meta->name : node->name,
                      meta_source_line(arena, node->meta));
}

/* A node goes in the last launch that works on it, and a launch with no node of its own is left
 * out. `homes` maps a node's key to that launch. */
static void dot_clusters(Text *text, NodeList nodes, const Plan *plan) {
    Map homes = {.arena = text->arena};
    Text *members = NEW_ARRAY(text->arena, Text, plan->steps.count);
    for (int i = 0; i < plan->steps.count; i++) {
        members[i].arena = text->arena;
        EACH(origin, plan->steps.items[i].origins)
            if (launch_name(plan, &plan->steps.items[i])) {
                const Origin *from = &plan->origins.items[*origin];
                map_put_name(&homes, origin_key(text->arena, from->name, from->source_line),
                             &members[i]);
            }
    }
    EACH(node, nodes) {
        Text *home = map_get_name(&homes, key_of(text->arena, *node));
        if (home) {
            text_printf(home, " n%d;", (*node)->id);
        }
    }
    for (int i = 0; i < plan->steps.count; i++) {
        if (members[i].length == 0) {
            continue;
        }
        text_printf(text, "  subgraph cluster_%d { label=\"", i);
        dot_line(text,
                 string_printf(text->arena, "%d: %s", i, launch_name(plan, &plan->steps.items[i])));
        text_printf(text, "\";%s }\n", text_string(&members[i]));
    }
}

void report_dot(Text *text, const Program *program, const Plan *plan) {
    text_printf(text,
                "digraph model {\n"
                "  graph [style=\"rounded,filled\", fillcolor=\"#fff1dc\", color=\"#d9822b\", "
                "fontname=sans, fontsize=10, labeljust=l];\n"
                "  node [shape=box, style=filled, fillcolor=white, fontname=sans, "
                "fontsize=10];\n");
    const NodeList nodes = list_nodes(text->arena, program);
    EACH(item, nodes) {
        const Node *node = *item;
        dot_node(text, node);
        node_each_operand(node, dot_edge,
                          &(Drawing){text, string_printf(text->arena, "n%d", node->id)});
        EACH_SUBGRAPH(arg, node) {
            dot_subgraph(text, node, arg->graph);
        }
    }
    dot_inputs(text, program->graph);
    dot_outputs(text, program->graph);
    dot_clusters(text, nodes, plan);
    text_printf(text, "}\n");
}
