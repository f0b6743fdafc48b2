/* The index: the blocks, and the targets and samples that lie in them. */
#include "pfx/serializers.h"

static void code_block(Record *record, void *item) {
    PfxBlock *block = item;
    block->offset = code_integer(record, 1, block->offset);
    block->size = code_integer(record, 2, block->size);
    block->checksum = code_bytes(record, 3, block->checksum);
}

static void code_tensor(Record *record, void *item) {
    PfxTensor *stored = item;
    Tensor *tensor = &stored->tensor;
    stored->name = code_string(record, 1, stored->name);
    DType dtype = code_dtype(record, 2, tensor->dtype);
    Integers sizes = code_integers(record, 3, (Integers){tensor->sizes, tensor->rank});
    stored->block = code_count(record, 4, stored->block);
    if (dtype == NO_DTYPE) {
        fail_malformed(record->what, "has no dtype");
    }
    *tensor = tensor_dense(dtype, sizes.count, sizes.items, NULL);
}

static const Serializer tensor_serializer = {"a tensor", code_tensor};

static void code_target(Record *record, void *item) {
    PfxTarget *target = item;
    target->name = code_string(record, 1, target->name);
    target->backend = code_string(record, 2, target->backend);
    target->device = code_string(record, 3, target->device);
    target->driver = code_string(record, 4, target->driver);
    target->architecture = code_string(record, 5, target->architecture);
    target->instruction_set = code_string(record, 6, target->instruction_set);
    target->kind = code_count(record, 7, target->kind);
    target->vector_bytes = code_count(record, 8, target->vector_bytes);
    target->wave_size = code_count(record, 9, target->wave_size);
    target->matrix_unit = code_count(record, 10, target->matrix_unit);
    code_record(record, 11, &plan_serializer, &target->plan);
    CODE_LIST(record, 12, &tensor_serializer, target->weights);
    target->source = code_count(record, 13, target->source);
    target->binary = code_count(record, 14, target->binary);
}

const Serializer target_serializer = {"a target", code_target};

static void keep_undecoded(Record *record, void *item) {
    *(Bytes *)item = record->fields;
    record->fields = (Bytes){0};
}

static void code_name(Record *record, void *item) {
    const char **name = item;
    *name = code_string(record, 1, *name);
}

static void code_program(Record *record, void *item) {
    Pfx *pfx = item;
    if (record->reading) {
        CODE_LIST(record, 3, (&(Serializer){"a target", keep_undecoded}), pfx->target_records);
    } else {
        CODE_LIST(record, 3, &target_serializer, pfx->targets);
    }
    CODE_LIST(record, 4, &tensor_serializer, pfx->samples);
    pfx->tag = code_optional_string(record, 5, pfx->tag);
    pfx->summary = code_count(record, 6, pfx->summary);
    pfx->json = code_count(record, 7, pfx->json);
    record->optional = true;
    const char *name =
        code_optional_string(record, 8, string_equal(pfx->name, "model") ? NULL : pfx->name);
    pfx->name = name ? name : "model";
    CODE_LIST(record, 9, (&(Serializer){"a weight's name", code_name}), pfx->weight_names);
}

static void code_index(Record *record, void *item) {
    static const Serializer block_serializer = {"a block", code_block};
    Pfx *pfx = item;
    pfx->producer = code_string(record, 1, pfx->producer);
    CODE_LIST(record, 2, &block_serializer, pfx->blocks);
    code_program(record, pfx);
    CODE_LIST(record, 10, (&(Serializer){"a program", code_program}), pfx->others);
}

const Serializer index_serializer = {"the index", code_index};
