/* Products of bfloat16 by a dot instruction, which takes two steps of the sum at once. Each pair of
 * neighbours is moved as if it were one float32, so tiles and packing need not know. */
#include "codegen/cpu/cpu.h"

static bool is_in_pairs(const Term *operand, const Symbol *depth) {
    return operand->kind == TERM_LOAD && operand->buffer->plan.dtype == PF_BFLOAT16 &&
           !operand->buffer->packed && has_unit_stride(operand->size, depth);
}

/* The same host memory, two elements to a float32. */
static Buffer *weight_as_pairs(Codegen *g, const Buffer *weight) {
    const char *key = string_printf(g->arena, "pairs of %d", weight->id);
    Buffer *pairs = map_get_name(&g->packed_weights, key);
    if (!pairs) {
        const int64_t count = weight->plan.count.constant / 2;
        Tensor host = tensor_dense(PF_FLOAT32, 1, &count, weight->host->data);
        host.mapped = weight->host->mapped;
        pairs = buffer_new(g, BUFFER_CONSTANT, PF_FLOAT32, size_of(count));
        pairs->host = arena_copy(g->arena, &host, 1, sizeof host);
        PUSH(g->plan_arena, pairs->plan.parts, (WeightPart){.source = host, .strides = {1}});
        map_put_name(&g->packed_weights, key, pairs);
    }
    return pairs;
}

bool cpu_pair_up(Codegen *g, Stage *stage) {
    const Term *weight = stage->operands[1];
    const Symbol *depth = stage->inner.items[0];
    if (!(g->device->features & PF_HAS_BFLOAT16_DOT) || stage->inner.count != 1 ||
        cpu_scalar_operand(stage) != 0 || !is_in_pairs(stage->operands[0], depth) ||
        !is_in_pairs(weight, depth) || !can_pack(stage, weight) ||
        (uintptr_t)weight->buffer->host->data % sizeof(float) || depth->limit.constant < 4 ||
        depth->limit.constant % 2) {
        return false;
    }
    Loops inner = {0};
    const Size first = size_times(loops_add(g, &inner, size_of(depth->limit.constant / 2)), 2);
    const Size address = size_replace(weight->size, depth, first);
    if (!size_is(size_mod(address, size_of(2)), 0)) {
        return false;
    }
    stage->inner = inner;
    stage->operands[0] = term_with(stage->operands[0], depth, first);
    stage->operands[1] =
        term_load(g->terms, weight_as_pairs(g, weight->buffer), size_div(address, size_of(2)));
    stage->in_pairs = true;
    return true;
}

/* A compiler makes one load of the two. */
Ref cpu_load_pair(Kernel *k, const Term *first) {
    Ref halves[2];
    for (int i = 0; i < 2; i++) {
        halves[i] = k_cast(k, k_load(k, first->buffer, size_plus(first->size, i), 1), PF_UINT32);
    }
    const Ref high = k_binary(k, PF_OP_SHL, halves[1], k_integer(k, PF_UINT32, 16));
    return k_convert(k, PF_OP_BITCAST, k_binary(k, PF_OP_OR, halves[0], high), PF_FLOAT32);
}
