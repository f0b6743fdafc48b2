#include "codegen/stages/pack.h"

static bool steps_evenly(const Loops *loops, Size *address, Size *count) {
    EACH(loop, *loops) {
        Size stride;
        if (!size_stride(*address, *loop, &stride) || !size_is_constant(stride)) {
            return false;
        }
        *count = stride.constant ? size_mul(*count, (*loop)->limit) : *count;
        *address = size_replace(*address, *loop, size_of(0));
    }
    return true;
}

static bool can_pack_load(const Stage *stage, const Term *load) {
    Size address = load->size;
    Size count = size_of(1);
    Range reach = size_range(address); /* under a guard it may lie outside the weight */
    return load->buffer->host && reach.min >= 0 && reach.max < load->buffer->plan.count.constant &&
           steps_evenly(&stage->loops, &address, &count) &&
           steps_evenly(&stage->inner, &address, &count) && size_is_constant(address) &&
           size_is_constant(count) && count.constant <= load->buffer->plan.count.constant;
}

bool can_pack(const Stage *stage, const Term *term) {
    bool plain = true;
    Terms parts = term_parts(term);
    EACH(part, parts) {
        TermKind kind = (*part)->kind;
        bool divides = kind == TERM_OP && !dtype_is_float((*part)->dtype) &&
                       ((*part)->op == PF_OP_DIV || (*part)->op == PF_OP_REM);
        plain &= kind == TERM_LOAD
                     ? can_pack_load(stage, *part)
                     : kind == TERM_CONSTANT || kind == TERM_ROUND || (kind == TERM_OP && !divides);
    }
    return plain && term_count(term, TERM_LOAD) > 0;
}

static Size panel_count(const Panels *panels) {
    return size_ceil_div(panels->cut->limit, size_of(panels->width));
}

static Panels panels_for(const Panels *panels, const Term *term) {
    Panels used = *panels;
    used.outer = loops_used_by(&panels->outer, term);
    used.inner = loops_used_by(&panels->inner, term);
    return used;
}

static Size packed_address(const Panels *panels) {
    Size panel =
        size_add(size_mul(loops_flatten(&panels->outer), panel_count(panels)), panels->panel);
    Size row =
        size_add(size_mul(panel, loops_total(&panels->inner)), loops_flatten(&panels->inner));
    return size_add(size_times(row, panels->width), panels->column);
}

static void add_axis(WeightPart *piece, int64_t size, int64_t from, int64_t to) {
    if (piece->source.rank == MAX_RANK) {
        fail(PF_UNSUPPORTED, "a weight has too many dimensions to be packed");
    }
    piece->source.sizes[piece->source.rank] = size;
    piece->source.strides[piece->source.rank] = from;
    piece->strides[piece->source.rank++] = to;
}

int64_t constant_stride(Size address, const Symbol *variable) {
    Size stride;
    ENSURE(size_stride(address, variable, &stride) && size_is_constant(stride));
    return stride.constant;
}

/* `count` panels from `first` on, each with `columns` columns. */
static WeightPart panels_piece(const Term *load, const Panels *panels, int64_t first, int64_t count,
                               int64_t columns) {
    const Tensor *host = load->buffer->host;
    int64_t step = constant_stride(load->size, panels->cut);
    int64_t panel_size = loops_total(&panels->inner).constant * panels->width;
    int64_t start = load->size.constant + first * panels->width * step;
    WeightPart piece = {.source = {.dtype = host->dtype,
                                   .data = (char *)host->data + start * dtype_bytes(host->dtype),
                                   .mapped = host->mapped},
                        .offset = first * panel_size};
    const Loops *nests[] = {&panels->outer, &panels->inner};
    for (int i = 0; i < 2; i++) {
        EACH(loop, *nests[i]) {
            add_axis(&piece, (*loop)->limit.constant, constant_stride(load->size, *loop),
                     constant_stride(packed_address(panels), *loop));
        }
    }
    add_axis(&piece, count, panels->width * step, panel_size);
    add_axis(&piece, columns, step, 1);
    return piece;
}

typedef struct Packing {
    const Term *load;
    Panels panels;
    Buffer *packed;
} Packing;

static const Term *packed_at(Codegen *g, const Packing *packing, Size position) {
    Panels panels = packing->panels;
    panels.panel = size_div(position, size_of(panels.width));
    panels.column = size_mod(position, size_of(panels.width));
    return term_load(g->terms, packing->packed, packed_address(&panels));
}

int64_t settled_panel_width(const Codegen *g) {
    return g->size_class.number && g->packings.count ? g->packings.items[0]->panels.width : 0;
}

bool read_packed_weights(Codegen *g, Stage *stage) {
    EACH(packing, g->packings) {
        stage_replace(stage, (*packing)->load,
                      packed_at(g, *packing, size_of_atom((*packing)->panels.cut)));
    }
    return g->packings.count > 0;
}

/* Adds panels of zeroes until there are as many columns as `wanted` has. */
static bool pad_like(Codegen *g, const Packing *packing, const Panels *wanted) {
    const Panels *panels = &packing->panels;
    Size needed =
        size_ceil_div(size_times(panel_count(wanted), wanted->width), size_of(panels->width));
    if (needed.constant <= panel_count(panels).constant || panels->outer.count) {
        return needed.constant <= panel_count(panels).constant;
    }
    Buffer *packed = packing->packed;
    packed->plan.count =
        size_max(packed->plan.count,
                 size_mul(needed, size_times(loops_total(&panels->inner), panels->width)));
    int position = buffer_in_plan(g, packed);
    g->plan->buffers.items[position].count = packed->plan.count;
    return true;
}

/* A smaller size class reads the largest one's panels, whatever its own width. NULL if it cannot.
 */
static const Term *load_already_packed(Codegen *g, const Term *load, const Panels *wanted) {
    EACH(packing, g->packings) {
        if ((*packing)->load == load && (*packing)->panels.cut == wanted->cut &&
            pad_like(g, *packing, wanted)) {
            return packed_at(
                g, *packing,
                size_tidy(size_add(size_times(wanted->panel, wanted->width), wanted->column)));
        }
    }
    return NULL;
}

static const Term *pack_load(Codegen *g, const Term *load, const Panels *all) {
    const Term *shared = g->size_class.number ? load_already_packed(g, load, all) : NULL;
    if (shared) {
        return shared;
    }
    Panels panels = panels_for(all, load);
    int64_t columns = panels.cut->limit.constant;
    int64_t whole = columns / panels.width;
    WeightPart pieces[] = {panels_piece(load, &panels, 0, whole, panels.width),
                           panels_piece(load, &panels, whole, 1, columns % panels.width)};
    Text key = {.arena = g->arena};
    text_printf(&key, "%d %lld %lld", load->buffer->id, (long long)load->size.constant,
                (long long)columns);
    text_append(&key, pieces[0].source.sizes, sizeof pieces[0].source.sizes);
    text_append(&key, pieces[0].source.strides, sizeof pieces[0].source.strides);
    text_append(&key, pieces[0].strides, sizeof pieces[0].strides);
    void **slot = map_slot(&g->packed_weights, key.data, key.length);
    if (!*slot) {
        Size count = size_mul(size_mul(loops_total(&panels.outer), panel_count(&panels)),
                              size_times(loops_total(&panels.inner), panels.width));
        Buffer *packed = buffer_new(g, BUFFER_CONSTANT, load->buffer->plan.dtype, count);
        for (int i = 0; i < COUNT_OF(pieces); i++) {
            if (tensor_count(&pieces[i].source)) {
                PUSH(g->plan_arena, packed->plan.parts, pieces[i]);
            }
        }
        *slot = packed;
    }
    if (g->size_class.typical && !g->size_class.number) {
        const Packing packing = {load, panels, *slot};
        PUSH(g->arena, g->packings, arena_copy(g->arena, &packing, 1, sizeof packing));
    }
    return term_load(g->terms, *slot, packed_address(&panels));
}

const Term *pack_weights(Codegen *g, const Term *term, const Panels *panels) {
    Terms parts = term_parts(term);
    EACH(part, parts) {
        if ((*part)->kind == TERM_LOAD && size_uses((*part)->size, panels->cut)) {
            term = term_replace(term, *part, pack_load(g, *part, panels));
        }
    }
    return term;
}

Stage *packing_stage(Codegen *g, const Term *term, const Panels *panels, const Term **packed) {
    Panels used = panels_for(panels, term);
    Loops loops = used.outer;
    Size first = size_times(loops_add(g, &loops, panel_count(panels)), panels->width);
    EACH(loop, used.inner) {
        loops_push(&loops, *loop);
    }
    Size column = size_add(first, loops_add(g, &loops, size_of(panels->width)));
    const Term *value = term_guard(size_lt(column, panels->cut->limit),
                                   term_with(term, panels->cut, column), term_like(term, 0));
    Stage *stage = stage_filling(g, term->dtype, &loops, value);
    *packed = term_load(g->terms, stage->target, packed_address(&used));
    return stage;
}

void pack_along(Codegen *g, Stage *stage, const Symbol *variable) {
    Panels panels = {.outer = stage->loops,
                     .inner = stage->inner,
                     .cut = variable,
                     .width = variable->limit.constant,
                     .column = size_of_atom(variable)};
    Loops *nests[] = {&panels.outer, &panels.inner};
    for (int n = 0; n < 2; n++) {
        for (int i = nests[n]->count - 1; i >= 0; i--) {
            if (nests[n]->items[i] == variable) {
                loops_remove(nests[n], i);
            }
        }
    }
    Terms terms = stage_terms(g, stage);
    EACH(term, terms) {
        if ((*term)->kind == TERM_LOAD && can_pack_load(stage, *term) &&
            constant_stride((*term)->size, variable) != 0 &&
            constant_stride((*term)->size, variable) != 1) {
            stage_replace(stage, *term, pack_load(g, *term, &panels));
        }
    }
}
