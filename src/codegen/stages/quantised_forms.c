#include "codegen/stages/quantised_forms.h"

enum { LONGEST_DOT = 1 << 15 }; /* of bytes, that cannot overflow an int32 */

static bool is_operation(const Term *term, pf_op op) {
    return term->kind == TERM_OP && term->op == op;
}

static bool is_byte_load(const Term *term) {
    return term->kind == TERM_LOAD && (term->dtype == PF_INT8 || term->dtype == PF_UINT8);
}

/* The operation that made a value, through maps and conversions between float32 and float64. */
static const Term *traced(const FormSearch *s, const Term *term) {
    for (;;) {
        const Term *value = s->host && !is_byte_load(term) ? stored_value(s->host, term) : NULL;
        if (value) {
            term = s->needs_rounding ? term_cast(value, term->buffer->plan.dtype) : value;
        } else if (is_operation(term, PF_OP_CAST) && dtype_is_float(term->dtype) &&
                   dtype_is_float(term->a->dtype)) {
            term = term->a;
        } else {
            return term;
        }
    }
}

/* The longest groups, that divide `within`, over which the term stays the same; or 0. */
static int64_t group_of(const FormSearch *s, const Term *term, int64_t within) {
    term = s->host ? host_expanded(s->host, term) : term;
    if (!term_uses(term, s->depth)) {
        return within;
    }
    for (int64_t group = within; group >= LEAST_GROUP; group -= LEAST_GROUP) {
        if (within % group) {
            continue;
        }
        Loops loops = {0};
        const Size first =
            size_times(loops_add(s->g, &loops, size_of(s->depth->limit.constant / group)), group);
        const Size inside = loops_add(s->g, &loops, size_of(group));
        if (!term_uses(term_with(term, s->depth, size_add(first, inside)),
                       size_as_symbol(inside))) {
            return group;
        }
    }
    return 0;
}

/* If `term` is `op` on a value and on something that stays the same over groups, gives the two. */
static bool split_off(const FormSearch *s, const Term *term, pf_op op, int64_t *group,
                      const Term **value, const Term **per_group) {
    const bool commutes = op == PF_OP_ADD || op == PF_OP_MUL;
    for (int swapped = 0; is_operation(term, op) && swapped <= commutes; swapped++) {
        const int64_t length = group_of(s, swapped ? term->a : term->b, *group);
        if (length) {
            *group = length;
            *value = swapped ? term->b : term->a;
            *per_group = swapped ? term->a : term->b;
            return true;
        }
    }
    return false;
}

static const Term *single(const Term *term) {
    return term_cast(term, PF_FLOAT32);
}

/* Moves what is added to the codes into the offset. */
static bool split_sum(const FormSearch *s, AffineForm *form) {
    const Term *sum = traced(s, form->codes), *other;
    if (!dtype_is_float(sum->dtype) ||
        (!split_off(s, sum, PF_OP_ADD, &form->group, &form->codes, &other) &&
         !split_off(s, sum, PF_OP_SUB, &form->group, &form->codes, &other))) {
        return false;
    }
    form->offset =
        term_binary(sum->op, form->offset, term_binary(PF_OP_MUL, single(other), form->scale));
    return true;
}

static bool split_product(const FormSearch *s, AffineForm *form) {
    const Term *product = traced(s, form->codes), *other;
    if (!dtype_is_float(product->dtype) ||
        (!split_off(s, product, PF_OP_MUL, &form->group, &form->codes, &other) &&
         !split_off(s, product, PF_OP_DIV, &form->group, &form->codes, &other))) {
        return false;
    }
    form->scale = term_binary(product->op, form->scale, single(other));
    return true;
}

/* Integers that were only widened to float64 for a product. */
static const Term *without_widening(const FormSearch *s, const Term *codes) {
    const Term *made = traced(s, codes);
    return codes->dtype != PF_FLOAT64 ? codes : is_operation(made, PF_OP_CAST) ? made->a : made;
}

AffineForm affine_form(const FormSearch *s, const Term *term) {
    TermPool *pool = term->pool;
    const AffineForm plain = {term, term_real(pool, PF_FLOAT32, 1), term_real(pool, PF_FLOAT32, 0),
                              s->depth->limit.constant};
    AffineForm form = plain;
    const Term *top = traced(s, term);
    while (top->kind == TERM_ROUND && (!form.rounding || form.rounding == top->integer)) {
        form.rounding = (DType)top->integer;
        form.codes = top->a;
        top = traced(s, top->a);
    }
    split_sum(s, &form);
    if (!split_product(s, &form)) {
        return plain;
    }
    while (split_product(s, &form)) {
    }
    form.codes = without_widening(s, form.codes);
    return form;
}

bool move_zero_to_offset(const FormSearch *s, AffineForm *form) {
    const bool moved = split_sum(s, form);
    form->codes = without_widening(s, form->codes);
    return moved;
}

/* Looks through casts to wide signed integers, which change neither a byte's value nor the
 * difference of two bytes. */
static const Term *unconverted(const FormSearch *s, const Term *term) {
    for (term = traced(s, term);; term = traced(s, term->a)) {
        const bool widens = is_operation(term, PF_OP_CAST) && dtype_is_signed(term->dtype) &&
                            dtype_bytes(term->dtype) >= 4;
        if (!widens || dtype_is_float(term->a->dtype) ||
            (term->dtype == PF_INT32 && dtype_bytes(term->a->dtype) > 4)) {
            return term;
        }
    }
}

static const Term *byte_load_of(const FormSearch *s, const Term *term) {
    term = traced(s, term);
    while (term->kind == TERM_ROUND && dtype_is_half((DType)term->integer)) {
        term = traced(s, term->a);
    }
    term = unconverted(s, term);
    return is_byte_load(term) ? term : NULL;
}

QuantisedInput quantised_input(const FormSearch *s, const Term *term, const PackedWeight *weight) {
    const DType dtype = term->dtype;
    QuantisedInput input = {.group = weight->group};
    if (!(s->g->device->features & PF_HAS_BYTE_DOT) || weight->float_codes ||
        !scales_sums(weight)) {
        return input;
    }
    if (dtype == PF_FLOAT32 &&
        split_off(s, traced(s, term), PF_OP_MUL, &input.group, &term, &input.scale)) {
        input.scale = single(input.scale);
    }
    const Term *difference = unconverted(s, term);
    /* An integer difference could wrap around, unless it is far wider than a byte. */
    if (dtype == PF_FLOAT32 && dtype_is_signed(difference->dtype) &&
        dtype_bytes(difference->dtype) >= 4 &&
        split_off(s, difference, PF_OP_SUB, &input.group, &term, &input.zero)) {
        input.zero = single(input.zero);
    }
    input.codes = dtype == PF_INT32 || input.group <= LONGEST_DOT ? byte_load_of(s, term) : NULL;
    return input;
}

/* Makes one loop of several that a weight's address runs through in order. */
static const Symbol *as_one_loop(Codegen *g, Stage *stage, Loops loops, const Term *load) {
    if (loops.count == 1) {
        return loops.items[0];
    }
    const Symbol *whole = symbol_below(g->sizes, "i", loops_total(&loops));
    Substitution point = {0};
    loops_sort(&loops, &load->size, 1);
    loops_unflatten(&loops, size_of_atom(whole), &point);
    stage_substitute(stage, &point);
    return whole;
}

bool find_product_loops(Codegen *g, const Stage *stage, int side, MatrixOrder order,
                        PackedProduct *product) {
    *product = (PackedProduct){*stage, .side = side};
    Stage *own = &product->stage;
    own->origins.capacity = 0;
    Loops columns = {0};
    EACH(loop, stage->loops) {
        loops_push(!term_uses(stage->operands[side], *loop)   ? &product->rows
                   : term_uses(stage->operands[!side], *loop) ? &product->batch
                                                              : &columns,
                   *loop);
    }
    if (!columns.count || !size_is_constant(loops_total(&columns)) ||
        !size_is(loops_total(&stage->inner), order.depth)) {
        return false;
    }
    product->column = as_one_loop(g, own, columns, own->operands[side]);
    product->depth = as_one_loop(g, own, stage->inner, own->operands[side]);
    product->input = own->operands[!side];
    const Size address = own->operands[side]->size;
    const Size first = size_sub(matrix_column(order, address), size_of_atom(product->column));
    product->first_panel = size_div(first, size_of(PACKED_PANEL));
    return size_same(matrix_depth(order, address), size_of_atom(product->depth)) &&
           !size_uses(first, product->column) && !size_uses(first, product->depth) &&
           size_is(size_mod(first, size_of(PACKED_PANEL)), 0);
}
