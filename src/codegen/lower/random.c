/* Random numbers by Philox4x32-10 (Salmon and others, 2011). The key is the seed; the counter holds
 * the element's position, the node's number, and how many runs and loop rounds have gone by. So no
 * number depends on the device or on the order of work. */
#include "codegen/lower/lowering.h"

#include <math.h>

enum { ROUNDS = 10, STREAMS = 1 << 24 /* more than a program has nodes */ };

/* A 64-bit number as two uint32 terms. */
typedef struct Halves {
    const Term *low, *high;
} Halves;

static const Term *with_constant(pf_op op, const Term *a, int64_t constant) {
    return term_binary(op, a, term_integer(a->pool, a->dtype, constant));
}

static Halves halves_of(const Term *number) {
    return (Halves){term_cast(number, PF_UINT32),
                    term_cast(with_constant(PF_OP_SHR, number, 32), PF_UINT32)};
}

static Halves wide_product(const Term *a, uint32_t factor) {
    return halves_of(with_constant(PF_OP_MUL, term_cast(a, PF_UINT64), factor));
}

static const Term *mixed(const Term *a, const Term *b, const Term *c) {
    return term_binary(PF_OP_XOR, a, term_binary(PF_OP_XOR, b, c));
}

/* The first two of its four words. */
static Halves philox(Halves key, Halves first, Halves second) {
    for (int round = 0; round < ROUNDS; round++) {
        Halves left = wide_product(first.low, 0xD2511F53);
        Halves right = wide_product(second.low, 0xCD9E8D57);
        first = (Halves){mixed(right.high, first.high, key.low), right.low};
        second = (Halves){mixed(left.high, second.high, key.high), left.low};
        key = (Halves){with_constant(PF_OP_ADD, key.low, 0x9E3779B9),
                       with_constant(PF_OP_ADD, key.high, 0xBB67AE85)};
    }
    return first;
}

/* As many leading bits as the dtype holds exactly, so that nothing rounds up to 1. */
static const Term *uniform(Halves words, DType dtype) {
    int precision = dtype == PF_FLOAT64   ? 53
                    : dtype == PF_FLOAT32 ? 24
                    : dtype == PF_FLOAT16 ? 11
                                          : 8;
    const Term *bits = words.high;
    if (dtype == PF_FLOAT64) {
        bits = term_binary(PF_OP_OR, with_constant(PF_OP_SHL, term_cast(bits, PF_UINT64), 32),
                           term_cast(words.low, PF_UINT64));
    }
    bits = with_constant(PF_OP_SHR, bits, 8 * dtype_bytes(bits->dtype) - precision);
    const Term *whole = term_cast(bits, dtype_compute(dtype));
    return term_binary(PF_OP_MUL, whole, term_like(whole, ldexp(1, -precision)));
}

static const Term *generator_word(Lowering *l, int word) {
    if (!l->generator) {
        l->generator = buffer_new(l->g, BUFFER_STATE, PF_INT64, size_of(GENERATOR_WORDS));
    }
    return term_load(l->g->terms, l->generator, size_of(word));
}

void advance_generator(Lowering *l) {
    add_to_element(l, generator_word(l, GENERATOR_COUNTER), STREAMS);
}

bool lower_random(Lowering *l, const Node *node) {
    if (node->op->id != OP_RAND) {
        return false;
    }
    ENSURE(l->random_nodes < STREAMS);
    View result = result_view(l, 0);
    const Term *position = term_size(l->g->terms, flat_position(&result.index, &result.shape));
    const Term *stream =
        with_constant(PF_OP_ADD, generator_word(l, GENERATOR_COUNTER), l->random_nodes++);
    Halves words = philox(halves_of(generator_word(l, GENERATOR_SEED)), halves_of(position),
                          halves_of(stream));
    result = computed(l, &result, uniform(words, result.dtype));
    set_result(l, 0, &result);
    return true;
}
