/* The table of passes, the two pipelines, and what happens around each pass. */
#include "base/clock.h"
#include "ir/verify.h"
#include "passes/outputs.h"
#include "passes/run.h"

#include <string.h>

const Pass pass_table[] = {
    {"functionalize", "turn writes, also through views, into new values", functionalize},
    {"split-cat", "merge splits, and cancel them against cat and stack", split_cat},
    {"batch-fusion", "batch independent pointwise operators, linears and layer norms",
     batch_fusion},
    {"fold-batch-norm", "move batch norms into the weights before them", fold_batch_norm},
    {"decompose", "expand operators to Core ATen", decompose},
    {"drop-identities", "remove copies, casts and views that change nothing", drop_identities},
    {"fold-constants", "compute what depends only on weights", fold_constants},
    {"cse", "merge nodes that compute the same", merge_common_nodes},
    {"dce", "remove unused nodes and weights", remove_dead_code},
};
const int pass_count = COUNT_OF(pass_table);

static const char optimising_passes[] =
    "functionalize,drop-identities,split-cat,batch-fusion,fold-batch-norm,decompose,"
    "drop-identities,fold-constants,cse,dce";
static const char necessary_passes[] = "functionalize,decompose,fold-constants,dce";

void count_rewrite(PassRun *run, const char *name) {
    EACH(rewrite, run->rewrites) {
        if (rewrite->name == name || string_equal(rewrite->name, name)) {
            rewrite->count++;
            return;
        }
    }
    PUSH(run->arena, run->rewrites, (RewriteCount){name, 1});
}

void each_graph(PassRun *run, Graph *graph, void (*visit)(PassRun *run, Graph *graph)) {
    visit(run, graph);
    if (!graph->had_subgraphs) {
        return;
    }
    EACH_NODE(node, graph) {
        EACH_SUBGRAPH(arg, node) {
            each_graph(run, arg->graph, visit);
        }
    }
}

const char *next_list_item(const char **list, size_t *length) {
    const char *item = *list + strspn(*list, ", ");
    *length = strcspn(item, ", ");
    *list = item + *length;
    return *length ? item : NULL;
}

static int count_nodes(const Graph *graph) {
    int count = 0;
    EACH_NODE(node, graph) {
        count++;
        EACH_SUBGRAPH(arg, node) {
            count += count_nodes(arg->graph);
        }
    }
    return count;
}

static void verify_pass(const PassRun *run, const char *inputs_before) {
    const char *inputs = user_inputs_string(run->arena, run->program);
    if (!string_equal(inputs, inputs_before)) {
        fail(PF_SYSTEM, "the user inputs changed from (%s) to (%s)", inputs_before, inputs);
    }
    program_verify(run->program, PF_SYSTEM);
}

static void run_pass(PassRun *run, const Pass *pass) {
    Program *program = run->program;
    const bool reporting = run->options.after_pass != NULL;
    PassReport report = {pass->name, .nodes_before = reporting ? count_nodes(program->graph) : 0};
    const int64_t revision = program_revision(program);
    const char *inputs = user_inputs_string(run->arena, program);
    const double start = seconds_now();
    Context context;
    context_enter(&context, "pass", pass->name);
    each_graph(run, program->graph, pass->run);
    if (pass->run == functionalize) {
        program->functional = true;
    }
    report.seconds = seconds_now() - start;
    if (program_revision(program) != revision) {
        verify_pass(run, inputs);
    }
    context_leave(&context);
    if (reporting) {
        report.nodes_after = count_nodes(program->graph);
        report.rewrites = run->rewrites.items;
        report.rewrite_count = run->rewrites.count;
        run->options.after_pass(run->options.data, &report, program);
    }
    memset(&run->rewrites, 0, sizeof run->rewrites);
    arena_clear(run->arena);
}

static const Pass *find_pass(Arena *arena, const char *name, size_t length) {
    Text known = {.arena = arena};
    for (int i = 0; i < pass_count; i++) {
        if (strlen(pass_table[i].name) == length && !memcmp(pass_table[i].name, name, length)) {
            return &pass_table[i];
        }
        text_printf(&known, "%s%s", i ? ", " : "", pass_table[i].name);
    }
    fail(PF_USAGE, "there is no pass '%.*s'; the passes are %s", (int)length, name,
         text_string(&known));
}

typedef VEC(const Pass *) Pipeline;

static Pipeline parse_pipeline(const Program *program, Arena *arena, const char *names) {
    Pipeline pipeline = {0};
    size_t length = 0;
    for (const char *name = NULL; (name = next_list_item(&names, &length));) {
        if (length == strlen("none") && string_starts_with(name, "none")) {
            continue;
        }
        const Pass *pass = find_pass(arena, name, length);
        if (!pipeline.count && pass->run != functionalize && !program->functional) {
            PUSH(arena, pipeline, &pass_table[0]);
        }
        PUSH(arena, pipeline, pass);
    }
    return pipeline;
}

static PassRun start_run(Program *program, Arena *arena, const PassOptions *options) {
    return (PassRun){program, options ? *options : (PassOptions){0}, arena_new(arena)};
}

void run_passes(Program *program, const char *names, const PassOptions *options) {
    Arena *arena = arena_new(program->arena);
    PassRun run = start_run(program, arena, options);
    const Pipeline pipeline = parse_pipeline(program, arena, names ? names : optimising_passes);
    check_kept_operators(run.options.keep);
    const int64_t revision = program_revision(program);
    const bool *was_view = outputs_that_view_inputs(arena, program->graph);
    EACH(pass, pipeline) {
        run_pass(&run, *pass);
    }
    if (program_revision(program) != revision) {
        separate_outputs(&run, was_view);
    }
    arena_free(arena);
}

/* Even a tensor that is never stored must be small enough for kernels to index in 64 bits. */
static void require_countable(PassRun *run, Graph *graph) {
    (void)run;
    EACH_NODE(node, graph) {
        EACH(result, node->results) {
            graph_require(graph, size_le(shape_count(&(*result)->shape), size_of(MAX_ELEMENTS)),
                          "a tensor would have more than the limit of 2^56 elements");
        }
    }
}

void prepare_for_codegen(Program *program, bool optimise, const PassOptions *options) {
    Arena *arena = arena_new(program->arena);
    PassRun run = start_run(program, arena, options);
    run.for_codegen = true;
    const Pipeline pipeline =
        parse_pipeline(program, arena, optimise ? optimising_passes : necessary_passes);
    EACH(pass, pipeline) {
        run_pass(&run, *pass);
    }
    const int64_t revision = program_revision(program);
    if (run.options.largest_buffer_bytes > 0) {
        static const Pass splitting = {"split-weights", "", split_large_weights};
        run_pass(&run, &splitting);
    }
    if (optimise) {
        static const Pass skipping = {"skip-unused-rows", "", skip_unused_rows};
        run_pass(&run, &skipping);
    }
    const Pipeline tidying = parse_pipeline(
        program, arena, program_revision(program) == revision ? "none" : "decompose,dce");
    EACH(pass, tidying) {
        run_pass(&run, *pass);
    }
    each_graph(&run, program->graph, require_countable);
    arena_free(arena);
}
