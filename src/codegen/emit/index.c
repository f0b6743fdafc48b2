/* Sizes as instructions, and the symbols that stand for a kernel's own integers. */
#include "codegen/emit/builder.h"

/* `value` is NO_REF for the lanes of a vector. */
static Symbol *bind(Kernel *k, Ref value, Size limit) {
    Symbol *symbol = symbol_below(k->g->sizes, "t", limit);
    *map_slot(&k->symbols, &symbol, sizeof symbol) = arena_copy(k->arena, &value, 1, sizeof value);
    return symbol;
}

Size k_name(Kernel *k, Ref value, Size limit) {
    return size_is(limit, 1) ? size_of(0) : size_of_atom(bind(k, value, limit));
}

Size k_narrow(Kernel *k, Size size, Size limit) {
    bool evident = size_known_le(size_of(0), size) && size_known_le(size_plus(size, 1), limit);
    return evident || size_is_constant(size) ? size : k_name(k, k_index(k, size), limit);
}

Lanes k_new_lanes(Kernel *k, int count) {
    return count == 1 ? SCALAR : (Lanes){bind(k, NO_REF, size_of(count)), count};
}

Size lane_index(Lanes lanes) {
    return lanes.symbol ? size_of_atom(lanes.symbol) : size_of(0);
}

/* A CPU divides 32-bit integers faster too. */
static bool divides_in_32_bits(const Kernel *k, Size operand) {
    Range range = size_range(operand);
    return (range.min > INT32_MIN && range.max < INT32_MAX) ||
           k_index_dtype(k, operand) == PF_INT32;
}

static Ref exact(Kernel *k, pf_op op, Ref a, Ref b) {
    int lanes = k_lanes(k, a) > k_lanes(k, b) ? k_lanes(k, a) : k_lanes(k, b);
    a = k_splat(k, a, lanes);
    b = k_splat(k, b, lanes);
    return k_instruction(k,
                         (pf_instruction){op, k_dtype(k, a), lanes, PF_NO_WRAP, a, b, NO_REF, {0}});
}

static Ref index_as(Kernel *k, Size size, DType dtype) {
    return size_is_constant(size) ? k_integer(k, dtype, size.constant)
                                  : k_cast(k, k_index(k, size), dtype);
}

static Ref division(Kernel *k, const Atom *atom) {
    Range a = size_range(atom->a);
    Range b = size_range(atom->b);
    bool narrow = divides_in_32_bits(k, atom->a) && divides_in_32_bits(k, atom->b);
    bool is_signed = a.min < 0 || b.min < 0;
    DType dtype = is_signed ? (narrow ? PF_INT32 : PF_INT64) : (narrow ? PF_UINT32 : PF_UINT64);
    pf_op op = atom->kind == ATOM_DIV ? PF_OP_DIV : PF_OP_REM;
    Ref zero = k_integer(k, dtype, 0);
    Ref dividend = index_as(k, atom->a, dtype);
    Ref divisor = index_as(k, atom->b, dtype);
    /* A divisor of 0 means an empty tensor, which may be tested only later. */
    if (b.min <= 0 && b.max >= 0) {
        divisor =
            k_select(k, k_binary(k, PF_OP_EQ, divisor, zero), k_integer(k, dtype, 1), divisor);
    }
    if (!is_signed) {
        return k_binary(k, op, dividend, divisor);
    }
    Ref remainder = k_binary(k, PF_OP_REM, dividend, divisor);
    Ref opposed = k_binary(k, PF_OP_LT, k_binary(k, PF_OP_XOR, remainder, divisor), zero);
    Ref floors =
        k_cast(k, k_binary(k, PF_OP_AND, opposed, k_binary(k, PF_OP_NE, remainder, zero)), dtype);
    return op == PF_OP_DIV ? k_binary(k, PF_OP_SUB, k_binary(k, op, dividend, divisor), floors)
                           : k_fma(k, floors, divisor, remainder);
}

static bool is_bound(void *data, const Symbol *symbol) {
    return map_get(&((Kernel *)data)->symbols, &symbol, sizeof symbol) != NULL;
}

static Ref symbol_value(Kernel *k, const Symbol *symbol, DType dtype) {
    Ref value = *(const Ref *)map_get(&k->symbols, &symbol, sizeof symbol);
    if (value != NO_REF) {
        ENSURE(k_in_scope(k, value));
        return value;
    }
    Ref lanes[MAX_LANES];
    for (int i = 0; i < symbol->limit.constant; i++) {
        lanes[i] = k_integer(k, dtype, i);
    }
    return k_pack(k, lanes, (int)symbol->limit.constant);
}

static Ref comparison(Kernel *k, const Atom *atom) {
    Size varying = {0, atom->a.sum};
    DType dtype = k_index_dtype(k, atom->a);
    Ref left = index_as(k, varying, dtype);
    return k_binary(k, atom->kind == ATOM_NEGATIVE ? PF_OP_LT : PF_OP_EQ, left,
                    index_as(k, size_sub(varying, atom->a), dtype));
}

static Ref atom_value(Kernel *k, const Atom *atom, DType dtype) {
    Size whole = size_of_atom(atom);
    if (!size_any_symbol(whole, is_bound, k)) {
        ENSURE(!size_varies(whole));
        return k_scalar(k, atom->range.min == atom->range.max ? size_of(atom->range.min) : whole);
    }
    switch (atom->kind) {
    case ATOM_SYMBOL: return symbol_value(k, atom, dtype);
    case ATOM_DIV:
    case ATOM_MOD: return division(k, atom);
    case ATOM_MIN:
    case ATOM_MAX: {
        DType wide = k_index_dtype(k, atom->a) == PF_INT32 ? k_index_dtype(k, atom->b) : PF_INT64;
        Ref a = index_as(k, atom->a, wide);
        return k_binary(k, atom->kind == ATOM_MIN ? PF_OP_MIN : PF_OP_MAX, a,
                        index_as(k, atom->b, wide));
    }
    default: return comparison(k, atom);
    }
}

static int newest_atom(const SizeTerm *term) {
    return term->product->atoms[term->product->count - 1]->id;
}

static Ref term_value(Kernel *k, const SizeTerm *term, DType dtype) {
    Ref product = term->coefficient == 1 ? NO_REF : k_integer(k, dtype, term->coefficient);
    for (int i = 0; i < term->product->count; i++) {
        Ref factor = k_cast(k, atom_value(k, term->product->atoms[i], dtype), dtype);
        product = product == NO_REF ? factor : exact(k, PF_OP_MUL, factor, product);
    }
    return product;
}

/* Terms go from the outermost variable inwards, so that the driver can hoist partial sums. */
Ref k_index(Kernel *k, Size size) {
    DType dtype = k_index_dtype(k, size);
    Ref sum = NO_REF;
    for (int done = -1, next = 0; size.sum && next != INT32_MAX; done = next) {
        next = INT32_MAX;
        EACH(term, *size.sum) {
            next = newest_atom(term) > done && newest_atom(term) < next ? newest_atom(term) : next;
        }
        EACH(term, *size.sum) {
            if (newest_atom(term) == next) {
                Ref product = term_value(k, term, dtype);
                sum = sum == NO_REF ? product : exact(k, PF_OP_ADD, sum, product);
            }
        }
    }
    Ref constant = k_integer(k, dtype, size.constant);
    return sum == NO_REF ? constant : size.constant ? exact(k, PF_OP_ADD, sum, constant) : sum;
}

const Product *condition_parts(Size condition) {
    if (!condition.sum || condition.constant || condition.sum->count != 1 ||
        condition.sum->items[0].coefficient != 1) {
        return NULL;
    }
    const Product *product = condition.sum->items[0].product;
    for (int i = 0; i < product->count; i++) {
        if (product->atoms[i]->kind != ATOM_NEGATIVE && product->atoms[i]->kind != ATOM_ZERO) {
            return NULL;
        }
    }
    return product;
}

Ref k_condition(Kernel *k, Size condition) {
    const Product *parts = condition_parts(condition);
    if (!parts) {
        Ref value = k_index(k, condition);
        return k_binary(k, PF_OP_NE, value, k_integer(k, k_dtype(k, value), 0));
    }
    Ref all = comparison(k, parts->atoms[0]);
    for (int i = 1; i < parts->count; i++) {
        all = k_binary(k, PF_OP_AND, all, comparison(k, parts->atoms[i]));
    }
    return all;
}

static Size grid_position(Kernel *k, pf_op op, Size limit) {
    DType dtype = k_index_dtype(k, limit);
    return k_name(
        k, k_instruction(k, (pf_instruction){op, dtype, 1, 0, NO_REF, NO_REF, NO_REF, {0}}), limit);
}

Size k_group_id(Kernel *k, Size groups) {
    k->groups = groups;
    return grid_position(k, PF_OP_GROUP_ID, groups);
}

Size k_local_id(Kernel *k) {
    return grid_position(k, PF_OP_LOCAL_ID, size_of(k->group_size));
}

Size k_items(Kernel *k, Size count, int64_t cost) {
    enum { GROUPS_PER_CORE = 256 }; /* so that a faster core can help a slower one */
    if (k->group_size > 1) {
        Size width = size_of(k->group_size);
        Size first = size_mul(k_group_id(k, size_ceil_div(count, width)), width);
        Size item = size_add(first, k_local_id(k));
        k_if(k, size_lt(item, count));
        return k_narrow(k, item, count);
    }
    const int64_t least_work = 16384; /* less than this is not worth a group */
    const int64_t cores = k->g->device->compute_units;
    const Size share = size_max(size_ceil_div(count, size_of(GROUPS_PER_CORE * cores)),
                                size_of(least_work / (cost + 1) + 1));
    Size groups = size_ceil_div(count, share);
    if (size_is(share, 1) || size_is(count, 1)) {
        const Size item = k_group_id(k, groups);
        k_if(k, size_of(1));
        return item;
    }
    if (!size_is_constant(count) || groups.constant < 2) {
        const Size first = size_mul(k_group_id(k, groups), share);
        return k_loop_between(k, first, size_min(size_add(first, share), count), size_of(1), count);
    }
    /* Each core gets the same fraction of every launch, and so finds the data that it wrote. */
    groups.constant -= groups.constant > cores ? groups.constant % cores : 0;
    const Size start = size_mul(k_group_id(k, groups), count);
    return k_loop_between(k, size_div(start, groups), size_div(size_add(start, count), groups),
                          size_of(1), count);
}
