/* The inputs that a program was exported with. */
#include "frontend/damage.h"
#include "frontend/extras.h"
#include "frontend/pickle.h"

typedef VEC(const Pickle *) Leaves;

static void collect_leaves(Arena *arena, const InputTree *tree, const Pickle *pickle,
                           Leaves *leaves) {
    if (tree->leaf >= 0) {
        PUSH(arena, *leaves, pickle);
    }
    EACH(item, *tree) {
        collect_leaves(arena, item, pickle_item(pickle, item->key), leaves);
    }
}

static Tensor sample_tensor(Arena *arena, const Input *input, const Pickle *pickle) {
    if (!pickle || pickle->kind != (input->value->kind == VALUE_INT ? PICKLE_INT : PICKLE_TENSOR)) {
        fail_damaged("there is none of the right type for %s", input->name);
    }
    if (pickle->kind == PICKLE_TENSOR) {
        return tensor_densify(arena, &pickle->stored->tensor); /* within the limit on memory */
    }
    return tensor_dense(PF_INT64, 0, NULL,
                        arena_copy(arena, &pickle->integer, 1, sizeof pickle->integer));
}

NamedTensors archive_sample_inputs(Arena *parent, const Program *program) {
    NamedTensors samples = {0};
    const ArchiveExtras *extras = program->extras;
    if (!extras || !extras->samples) {
        return samples;
    }
    Context context;
    context_enter(&context, "the archive's sample inputs cannot be used, so supply inputs", NULL);
    Arena *arena = arena_for_file(parent, extras->zip->bytes.size);
    Bytes saved = zip_read_into(arena, extras->zip, extras->samples);
    Leaves leaves = {0};
    collect_leaves(arena, extras->inputs,
                   pickle_load(arena, saved, zip_is_mapped(extras->zip, extras->samples)), &leaves);
    int leaf = 0;
    EACH(input, program->graph->inputs) {
        if (input->target) {
            continue;
        }
        ENSURE(leaf < leaves.count);
        const Pickle *pickle = leaves.items[leaf++];
        if (input->kind == INPUT_USER) {
            PUSH(arena, samples, {input->name, sample_tensor(arena, input, pickle)});
        }
    }
    context_leave(&context);
    return samples;
}
