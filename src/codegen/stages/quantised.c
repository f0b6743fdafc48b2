/* Finds quantised weights by what the program computes, whichever library exported it: the scales
 * and offsets by their form, and the codes by their values. */
#include "codegen/stages/quantised.h"

#include "codegen/stages/host_values.h"
#include "codegen/stages/quantised_forms.h"

#include <math.h>

enum {
    LEAST_COLUMNS = 16,
    LONGEST_TABLE_ROW = 1 << 15,
    LEAST_TIED_BYTES = 1 << 20,
    MOST_CODES_PER_BYTE = 16
};

/* What the stages do with one buffer. */
typedef struct MatrixUses {
    MatrixOrder order;
    bool multiplied, looked_up, used_otherwise;
    bool needs_rounding; /* some reader needs the values rounded to their half type */
} MatrixUses;

static bool has_stride(Size address, const Symbol *variable, int64_t wanted) {
    Size stride;
    return size_stride(address, variable, &stride) && size_is(stride, wanted);
}

static bool order_of_operand(Codegen *g, const Stage *stage, const Term *load, MatrixOrder *order) {
    const int64_t count = load->buffer->plan.count.constant;
    const Symbol *depth = stage->inner.items[0];
    const DType dtype = stage_result_dtype(stage);
    if (stage->inner.count != 1 || !size_is_constant(depth->limit) || depth->limit.constant < 1 ||
        count % depth->limit.constant || (dtype != PF_FLOAT32 && dtype != PF_INT32)) {
        return false;
    }
    *order = (MatrixOrder){count / depth->limit.constant, depth->limit.constant,
                           !has_stride(load->size, depth, 1)};
    return find_product_loops(g, stage, stage->operands[1] == load, *order, &(PackedProduct){0});
}

/* As an embedding does: whole rows, at positions that the data gives. */
static bool order_of_lookup(const Stage *stage, const Term *load, MatrixOrder *order) {
    const Loops along = loops_used_by(&stage->loops, load);
    const Term *bind = stage->value;
    if (stage->kind != STAGE_MAP || bind->kind != TERM_BIND || along.count != 1 ||
        !size_is_constant(along.items[0]->limit)) {
        return false;
    }
    const int64_t length = along.items[0]->limit.constant;
    *order = (MatrixOrder){load->buffer->plan.count.constant / length, length};
    const Size row = size_times(size_of_atom(bind->symbol), length);
    return length <= LONGEST_TABLE_ROW && load->buffer->plan.count.constant % length == 0 &&
           size_same(load->size, size_add(row, size_of_atom(along.items[0])));
}

static void note_use(Codegen *g, MatrixUses *uses, const Stage *stage, const Term *load) {
    MatrixOrder order = {0};
    const bool multiplies =
        stage->kind == STAGE_CONTRACT && (stage->operands[0] == load || stage->operands[1] == load);
    const bool fits = multiplies ? order_of_operand(g, stage, load, &order)
                                 : order_of_lookup(stage, load, &order);
    const bool agrees = !uses->order.depth || (uses->order.depth == order.depth &&
                                               uses->order.depth_major == order.depth_major);
    uses->used_otherwise |= !fits || !agrees;
    uses->order = order;
    uses->multiplied |= multiplies;
    uses->looked_up |= !multiplies;
    uses->needs_rounding |= !dtype_is_half(stage->target ? stage->target->plan.dtype : NO_DTYPE);
}

static MatrixUses *find_uses(Codegen *g, const HostValues *host) {
    MatrixUses *uses = NEW_ARRAY(g->arena, MatrixUses, g->buffers.count);
    EACH(stage, g->stages) {
        const Terms terms = stage_terms(g, *stage);
        EACH(term, terms) {
            if ((*term)->kind == TERM_LOAD && host_source_bytes(host, (*term)->buffer)) {
                note_use(g, &uses[(*term)->buffer->id], *stage, *term);
            }
        }
    }
    return uses;
}

/* One matrix on its way to being packed. */
typedef struct WeightSearch {
    Codegen *g;
    HostValues *host;
    Arena *scratch;
    const Symbol *column, *depth;
    PackedWeight weight;
} WeightSearch;

typedef struct CodeSink {
    int16_t *codes;
    DType dtype;
} CodeSink;

static bool take_codes(void *data, const int64_t *at, const HostValue *values, int count) {
    const CodeSink *sink = data;
    for (int i = 0; i < count; i++) {
        const float value = sink->dtype == PF_FLOAT32 ? values[i].single : (float)values[i].integer;
        if (!(fabsf(value) < INT16_MAX) || value != (float)(int)value) {
            return false;
        }
        sink->codes[at[i]] = (int16_t)value;
    }
    return true;
}

static bool take_finite(void *data, const int64_t *at, const HostValue *values, int count) {
    bool finite = true;
    for (int i = 0; i < count; i++) {
        ((float *)data)[at[i]] = values[i].single;
        finite &= isfinite(values[i].single);
    }
    return finite;
}

/* At every `step`th depth, in row-major order. */
static bool evaluate_matrix(WeightSearch *s, const Term *term, int64_t step, HostSink *sink,
                            void *data) {
    Stage map = {.kind = STAGE_MAP, .loops = {1, {s->column}}};
    const Size position = loops_add(s->g, &map.loops, size_of(s->weight.order.depth / step));
    map.value = term_with(host_expanded(s->host, term), s->depth, size_times(position, step));
    map.address = loops_flatten(&map.loops);
    return host_evaluate(s->host, map, sink, data);
}

static float *evaluate_table(WeightSearch *s, const Term *term) {
    const PackedWeight *weight = &s->weight;
    float *values =
        NEW_ARRAY(s->scratch, float, weight->order.columns * weight->order.depth / weight->group);
    return evaluate_matrix(s, term, weight->group, take_finite, values) ? values : NULL;
}

/* For codes that are floats, and that `load` reads straight from a weight. */
static bool pack_float_codes(WeightSearch *s, const Term *load) {
    const MatrixOrder order = s->weight.order;
    Size strides[2];
    if (!size_stride(load->size, s->column, &strides[0]) || !size_is_constant(strides[0]) ||
        !size_stride(load->size, s->depth, &strides[1]) || !size_is_constant(strides[1])) {
        return false;
    }
    Tensor codes = *load->buffer->host;
    codes.data = (char *)codes.data + load->size.constant * dtype_bytes(codes.dtype);
    codes.rank = 2;
    for (int d = 0; d < 2; d++) {
        codes.sizes[d] = d ? order.depth : order.columns;
        codes.strides[d] = strides[d].constant;
    }
    s->weight.float_codes = codes.dtype;
    pack_floats(s->g, &s->weight, &codes);
    return true;
}

static bool pack_codes(WeightSearch *s, const Term *codes, int most_bits) {
    const Term *load = host_expanded(s->host, codes);
    while (load->kind == TERM_ROUND && load->integer == PF_BFLOAT16) { /* it holds any float8 */
        load = load->a;
    }
    if (load->kind == TERM_LOAD && load->buffer->host &&
        dtype_is_float8(load->buffer->host->dtype)) {
        return pack_float_codes(s, load);
    }
    const MatrixOrder order = s->weight.order;
    CodeSink sink = {
        arena_pages(s->scratch, (size_t)(order.columns * order.depth) * sizeof(int16_t)),
        codes->dtype};
    return codes->dtype != PF_FLOAT64 && codes->dtype != PF_UINT64 &&
           evaluate_matrix(s, codes, 1, take_codes, &sink) &&
           pack_integers(s->g, &s->weight, sink.codes, most_bits);
}

static bool pack_form(WeightSearch *s, const AffineForm *form, int most_bits) {
    s->weight.group = form->group;
    s->weight.rounding = form->rounding;
    const float *scales = evaluate_table(s, form->scale);
    const float *offsets = scales ? evaluate_table(s, form->offset) : NULL;
    if (!offsets || !pack_codes(s, form->codes, most_bits)) {
        return false;
    }
    s->weight.scale = pack_table(s->g, &s->weight, scales);
    s->weight.offset = pack_table(s->g, &s->weight, offsets);
    return true;
}

static bool pack_matrix(WeightSearch *s, Buffer *buffer, const MatrixUses *uses) {
    const MatrixOrder order = uses->order;
    const Size column = size_of_atom(s->column), depth = size_of_atom(s->depth);
    const Term *element =
        term_load(s->g->terms, buffer,
                  order.depth_major ? size_add(size_times(depth, order.columns), column)
                                    : size_add(size_times(column, order.depth), depth));
    if (buffer->host && dtype_is_float(buffer->plan.dtype)) {
        s->weight.group = order.depth;
        s->weight.scale.uniform = 1;
        return pack_float_codes(s, element);
    }
    const FormSearch forms = {s->g, s->host, s->depth, uses->needs_rounding};
    AffineForm form = affine_form(&forms, element);
    /* A byte table that is only looked up is packed only if four bits suffice: as bytes it gains
     * nothing. */
    const int most_bits = buffer->host && !uses->multiplied ? 4 : 8;
    return pack_form(s, &form, most_bits) ||
           (move_zero_to_offset(&forms, &form) && pack_form(s, &form, most_bits));
}

static bool is_candidate(const HostValues *host, const Buffer *buffer, const MatrixUses *uses,
                         bool tied) {
    const DType dtype = buffer->plan.dtype;
    const int64_t count = buffer->plan.count.constant;
    if (uses->used_otherwise || uses->order.columns < LEAST_COLUMNS ||
        uses->order.depth % LEAST_GROUP || dtype == PF_BOOL || dtype_bytes(dtype) > 4 ||
        count / MOST_CODES_PER_BYTE > host_source_bytes(host, buffer)) {
        return false;
    }
    if (!buffer->host) {
        return dtype_is_float(dtype) || dtype == PF_INT32;
    }
    return dtype_is_float(dtype) ? tied && uses->multiplied && uses->looked_up &&
                                       count * dtype_bytes(dtype) >= LEAST_TIED_BYTES
                                 : dtype_bytes(dtype) == 1;
}

/* The nodes that dequantised a weight are credited to the stages that now do so. */
static void drop_unread_stages(Codegen *g) {
    Stage **reader = NEW_ARRAY(g->arena, Stage *, g->buffers.count);
    int kept = g->stages.count;
    for (int i = g->stages.count - 1; i >= 0; i--) {
        Stage *stage = g->stages.items[i];
        Stage *heir = stage->target ? reader[stage->target->id] : NULL;
        if (heir && stage->target->packed) {
            stage_add_origins(g, heir, stage->origins);
        } else if (heir || !stage->target || (stage->target->pinned && !stage->target->packed)) {
            const Terms terms = stage_terms(g, stage);
            EACH(term, terms) {
                if ((*term)->kind == TERM_LOAD) {
                    reader[(*term)->buffer->id] = stage;
                }
            }
            g->stages.items[--kept] = stage;
        }
    }
    if (kept) {
        g->stages = (Stages){g->stages.items + kept, g->stages.count - kept, 0};
    }
}

/* Of the temporaries, or of the weights themselves. Returns whether it packed any. */
static bool pack_matrices(Codegen *g, HostValues *host, bool weights, bool tied) {
    const MatrixUses *uses = find_uses(g, host);
    const int count = g->buffers.count;
    bool any = false;
    for (int id = 0; id < count; id++) {
        Buffer *buffer = g->buffers.items[id];
        if ((buffer->host != NULL) != weights || !is_candidate(host, buffer, &uses[id], tied)) {
            continue;
        }
        const MatrixOrder order = uses[id].order;
        WeightSearch s = {g,
                          host,
                          arena_new(g->arena),
                          symbol_below(g->sizes, "column", size_of(order.columns)),
                          symbol_below(g->sizes, "depth", size_of(order.depth)),
                          {order}};
        if (pack_matrix(&s, buffer, &uses[id])) {
            buffer->packed = arena_copy(g->arena, &s.weight, 1, sizeof s.weight);
            buffer->plan.role = BUFFER_CONSTANT;
            buffer->pinned = any = true;
            buffer->host = NULL;
        }
        arena_free(s.scratch);
        host_values_clear(host);
    }
    return any;
}

/* Spells the dequantising out in the operand, where find_packed_product will see it. */
static void expose_input_codes(Codegen *g, const HostValues *host, Stage *stage) {
    PackedProduct product;
    if (!find_packed_product(g, stage, &product) ||
        (g->device->matrix_unit && dtype_is_half(stage->target->plan.dtype))) { /* that is faster */
        return;
    }
    const int side = !product.side;
    const FormSearch forms = {g, host, stage->inner.items[0],
                              !dtype_is_half(stage->target->plan.dtype)};
    const QuantisedInput input = quantised_input(&forms, stage->operands[side], product.weight);
    if (input.codes) {
        const Term *value = term_cast(input.codes, stage_result_dtype(stage));
        value = input.zero ? term_binary(PF_OP_SUB, value, input.zero) : value;
        stage->operands[side] = input.scale ? term_binary(PF_OP_MUL, value, input.scale) : value;
    }
}

void pack_quantised_weights(Codegen *g, bool tied) {
    HostValues *host = host_values_new(g);
    if (pack_matrices(g, host, false, tied)) {
        EACH(stage, g->stages) {
            expose_input_codes(g, host, *stage);
        }
        drop_unread_stages(g);
    }
    pack_matrices(g, host, true, tied);
}

bool find_packed_product(Codegen *g, const Stage *stage, PackedProduct *product) {
    for (int side = 1; stage->kind == STAGE_CONTRACT && side >= 0; side--) {
        const Term *load = stage->operands[side];
        const PackedWeight *weight = load->kind == TERM_LOAD ? load->buffer->packed : NULL;
        if (weight && find_product_loops(g, stage, side, weight->order, product)) {
            product->weight = weight;
            product->quantised =
                quantised_input(&(FormSearch){g, NULL, product->depth}, product->input, weight);
            return true;
        }
    }
    return false;
}

static const Term *signed_code(const Term *codes) {
    const Term *code = term_cast(codes, PF_INT32);
    return codes->dtype == PF_UINT8 ? term_binary(PF_OP_SUB, code, term_like(code, 128)) : code;
}

/* A map over pieces of the input's depth, which has no value yet. *first is a piece's start. */
static Stage *over_pieces(Codegen *g, const PackedProduct *product, int64_t length, Size *first) {
    const Symbol *piece =
        symbol_below(g->sizes, "piece", size_of(product->depth->limit.constant / length));
    Loops all = product->batch;
    EACH(loop, product->rows) {
        loops_push(&all, *loop);
    }
    Loops loops = loops_used_by(&all, product->quantised.codes);
    loops_push(&loops, piece);
    *first = size_times(size_of_atom(piece), length);
    Stage *stage = stage_filling(g, PF_INT32, &loops, NULL);
    stage_add_origins(g, stage, product->stage.origins);
    return stage;
}

static const Term *load_of_piece(Codegen *g, const Stage *stage, const Symbol *depth,
                                 int64_t length) {
    return term_with(stage_load(g, stage), stage->loops.items[stage->loops.count - 1],
                     size_div(size_of_atom(depth), size_of(length)));
}

InputWords input_as_words(Codegen *g, const PackedProduct *product, Stage *stages[2]) {
    const QuantisedInput *input = &product->quantised;
    const DType dtype = product->input->dtype;
    const Term *code = signed_code(input->codes);
    Size first;
    Stage *words = stages[0] = over_pieces(g, product, 4, &first);
    for (int i = 0; i < 4; i++) {
        const Term *byte = term_with(code, product->depth, size_plus(first, i));
        byte = term_binary(PF_OP_SHL, term_binary(PF_OP_AND, byte, term_like(byte, 255)),
                           term_like(byte, 8 * i));
        words->value = i ? term_binary(PF_OP_OR, words->value, byte) : byte;
    }
    Stage *sums = stages[1] = over_pieces(g, product, input->group, &first);
    sums->kind = STAGE_REDUCE;
    sums->combiner = COMBINE_SUM;
    sums->value = term_result(g->terms, PF_INT32);
    sums->operands[0] = term_with(
        code, product->depth, size_add(first, loops_add(g, &sums->inner, size_of(input->group))));
    InputWords result = {load_of_piece(g, words, product->depth, 4),
                         load_of_piece(g, sums, product->depth, input->group), input->zero,
                         input->scale ? input->scale : term_real(g->terms, dtype, 1)};
    if (input->codes->dtype == PF_UINT8) {
        result.zero =
            term_binary(PF_OP_SUB, input->zero ? input->zero : term_real(g->terms, dtype, 0),
                        term_real(g->terms, dtype, 128));
    }
    stage_tidy_loops(g, words);
    stage_tidy_loops(g, sums);
    return result;
}
