#include "compiler/shared_state.h"

#include "passes/passes.h"

/* Afterwards every write to a buffer is one of the graph's outputs. Gives those, by value id. */
static const bool *expose_writes(Program *program) {
    run_passes(program, "functionalize", NULL);
    bool *written = NEW_ARRAY(program->arena, bool, program->value_count);
    EACH(output, program->graph->outputs)
        if (output->mutated) {
            written[output->mutated->id] = true;
        }
    return written;
}

void find_written_buffers(Map *names, const Program *program) {
    Arena *scratch = arena_new(names->arena);
    Program *copy = program_copy(scratch, program);
    const bool *written = expose_writes(copy);
    EACH(input, copy->graph->inputs)
        if (input->target && written[input->value->id]) {
            map_put_name(names, input->target, names);
        }
    arena_free(scratch);
}

void keep_as_state(Program *program, const Map *names) {
    if (!names->count) {
        return;
    }
    const bool *written = expose_writes(program);
    EACH(input, program->graph->inputs)
        if (input->target && input->value->uses && !written[input->value->id] &&
            map_get_name(names, input->target)) {
            graph_add_mutation(program->graph, input->value, input->value);
        }
}
