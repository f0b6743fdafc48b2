/* Cholesky and LU factors, and triangular systems. A panel of rows is finished one row at a time,
 * and then subtracted from the later rows in register tiles. */
#include "codegen/cpu/routine.h"

enum { PANEL_ROWS = 32, TILE_ROWS = 6, BLOCK_ROWS = 4 * TILE_ROWS, SLAB_ROWS = 8 * BLOCK_ROWS };

/* From a row, subtracts each of the `others` times `factor`, a term of `row` and `other`. */
typedef struct RowMultiples {
    const Symbol *row, *other;
    ComplexTerm factor;
    Stretch others;
} RowMultiples;

static RowMultiples multiples_new(const WorkMatrix *m) {
    return (RowMultiples){symbol_below(m->k->g->sizes, "i", m->rows),
                          symbol_below(m->k->g->sizes, "i", m->rows)};
}

/* A large matrix is read in more rows at once than the processor's own prefetchers follow. */
static void fetch_next_tile(const WorkMatrix *m, Size row, Size vector, TileShape shape) {
    const int64_t width = (int64_t)shape.vectors * m->lanes.count;
    const Size next = size_plus(size_times(vector, m->lanes.count), width);
    for (int r = 0; shape.rows > 1 && r < shape.rows; r++) {
        const ComplexTerm start = z_element(m, size_plus(row, r), next);
        k_prefetch(m->k, start.re->buffer, start.re->size, width, true);
        if (start.im) {
            k_prefetch(m->k, start.im->buffer, start.im->size, width, true);
        }
    }
}

static void subtract_from_tile(const WorkMatrix *m, const RowMultiples *multiples, Size row,
                               Size vector, TileShape shape) {
    ComplexSum sums[TILE_ROWS][MAX_TILE_VECTORS];
    fetch_next_tile(m, row, vector, shape);
    for (int r = 0; r < shape.rows; r++) {
        for (int v = 0; v < shape.vectors; v++) {
            sums[r][v] = z_sum_new(m, z_vector(m, size_plus(row, r), size_plus(vector, v)));
        }
    }
    const Size other = loop_through(m, multiples->others);
    const ComplexTerm factors = z_with(multiples->factor, multiples->other, other);
    ComplexTerm sources[MAX_TILE_VECTORS];
    for (int v = 0; v < shape.vectors; v++) {
        sources[v] = z_held(m, z_negated(z_vector(m, other, size_plus(vector, v))));
    }
    for (int r = 0; r < shape.rows; r++) {
        const ComplexTerm factor = z_held(m, z_with(factors, multiples->row, size_plus(row, r)));
        for (int v = 0; v < shape.vectors; v++) {
            z_sum_add(m, sums[r][v], factor, sources[v]);
        }
    }
    k_end(m->k);
    for (int r = 0; r < shape.rows; r++) {
        for (int v = 0; v < shape.vectors; v++) {
            z_assign(m, z_vector(m, size_plus(row, r), size_plus(vector, v)),
                     z_sum_get(m, sums[r][v]));
        }
    }
}

/* Tiles have `height` rows, which must divide their number. */
static void subtract_in_tiles(const WorkMatrix *m, const RowMultiples *multiples, Stretch rows,
                              Stretch vectors, int height) {
    const int depth = k_depth(m->k);
    const Size tiles = size_div(size_sub(rows.end, rows.first), size_of(height));
    for (int width = MAX_TILE_VECTORS; width; width /= 2) {
        const Size strips = size_div(size_sub(vectors.end, vectors.first), size_of(width));
        if (size_is(strips, 0) ||
            height > tile_most_rows(m->k->g, width * m->stage->routine.parts)) {
            continue;
        }
        const Size strip = loop_through(m, (Stretch){size_of(0), strips});
        const Size tile = k_loop(m->k, tiles, PF_UNROLL_NEVER);
        subtract_from_tile(m, multiples, size_add(rows.first, size_times(tile, height)),
                           size_add(vectors.first, size_times(strip, width)),
                           (TileShape){height, width});
        k_end_until(m->k, depth);
        vectors.first = size_add(vectors.first, size_times(strips, width));
    }
}

static void subtract_from_rows(const WorkMatrix *m, const RowMultiples *multiples, Stretch rows,
                               Stretch vectors) {
    const Size tiled =
        size_sub(rows.end, size_mod(size_sub(rows.end, rows.first), size_of(TILE_ROWS)));
    subtract_in_tiles(m, multiples, (Stretch){rows.first, tiled}, vectors, TILE_ROWS);
    subtract_in_tiles(m, multiples, (Stretch){tiled, rows.end}, vectors, 1);
}

/* Opens a loop over pieces of at most `length` rows. */
static Stretch loop_through_pieces(const WorkMatrix *m, Stretch rows, int length) {
    if (size_range(size_sub(rows.end, rows.first)).max <= length) {
        k_if(m->k, size_of(1));
        return rows;
    }
    const Size first = k_loop_between(m->k, rows.first, rows.end, size_of(length), rows.end);
    return (Stretch){first, size_min(size_plus(first, length), rows.end)};
}

/* A few right-hand sides are narrow, so a deeper slab of them fits the cache. Each block of rows
 * subtracts what is solved of the slab, and is solved in turn if it lies inside. */
void emit_substitution(const WorkMatrix *m, Stretch vectors) {
    const int depth = k_depth(m->k);
    RowMultiples multiples = multiples_new(m);
    multiples.factor = z_operand(m, 1, size_of_atom(multiples.row), size_of_atom(multiples.other));
    const Stretch slab = loop_through_pieces(m, (Stretch){size_of(0), m->rows}, SLAB_ROWS);
    const Stretch block = loop_through_pieces(m, (Stretch){slab.first, m->rows}, BLOCK_ROWS);
    if (!size_is(block.first, 0)) {
        multiples.others = (Stretch){slab.first, size_min(block.first, slab.end)};
        subtract_from_rows(m, &multiples, block, vectors);
    }
    const Size row = loop_through(m, (Stretch){block.first, size_min(block.end, slab.end)});
    multiples.others = (Stretch){block.first, row};
    subtract_in_tiles(m, &multiples, (Stretch){row, size_plus(row, 1)}, vectors, 1);
    if (m->stage->routine.kind == ROUTINE_SOLVE) {
        const ComplexTerm divisor = z_held(m, z_operand(m, 1, row, row));
        const ComplexTerm place = z_vector(m, row, loop_through(m, vectors));
        z_assign(m, place, z_over(place, divisor));
    }
    k_end_until(m->k, depth);
}

static void divide_by_root(const WorkMatrix *m, Size row, Stretch vectors) {
    const ComplexTerm diagonal = z_element(m, row, row);
    const Term *root = held(m, term_unary(PF_OP_SQRT, diagonal.re));
    const ComplexTerm place = z_vector(m, row, loop_through(m, vectors));
    z_assign(m, place, z_over_real(place, root));
    k_end(m->k);
    if (diagonal.im) {
        assign(m, diagonal.im, number_for(m, 0));
    }
}

/* The lanes before the diagonal are worked on too, but reach no other. */
void emit_cholesky(const WorkMatrix *m) {
    const int depth = k_depth(m->k);
    RowMultiples multiples = multiples_new(m);
    multiples.factor =
        z_conjugate(z_element(m, size_of_atom(multiples.other), size_of_atom(multiples.row)));
    const Stretch panel = loop_through_pieces(m, (Stretch){size_of(0), m->rows}, PANEL_ROWS);
    const Size row = loop_through(m, panel);
    const Stretch vectors = vectors_over(m, row, m->columns);
    multiples.others = (Stretch){panel.first, row};
    subtract_in_tiles(m, &multiples, (Stretch){row, size_plus(row, 1)}, vectors, 1);
    divide_by_root(m, row, vectors);
    k_end(m->k);
    if (!size_same(panel.end, m->rows)) {
        const Stretch block = loop_through_pieces(m, (Stretch){panel.end, m->rows}, BLOCK_ROWS);
        multiples.others = panel;
        subtract_from_rows(m, &multiples, block, vectors_over(m, block.first, m->columns));
    }
    k_end_until(m->k, depth);
}

/* LU. The matrix is transposed, so that the search for a pivot runs along memory. */

static DType position_dtype(const WorkMatrix *m) {
    return m->stage->value->dtype == PF_FLOAT64 ? PF_INT64 : PF_INT32;
}

static const Term *as_element(const WorkMatrix *m, Size position) {
    return term_bitcast(term_cast(term_size(m->k->g->terms, position), position_dtype(m)),
                        m->stage->value->dtype);
}

/* The first column from the diagonal on whose element has the greatest magnitude. */
static Size find_pivot(const WorkMatrix *m, Size step) {
    TermPool *terms = m->k->g->terms;
    const Term *greatest = new_cell(m, z_weight(z_element(m, step, step)));
    const Term *best = new_cell(m, term_size(terms, step));
    const Size column = loop_through(m, (Stretch){size_plus(step, 1), m->columns});
    const Term *weight = z_weight(z_element(m, step, column));
    assign(m, best,
           term_select(term_binary(PF_OP_LT, greatest, weight), term_size(terms, column), best));
    assign(m, greatest, term_binary(PF_OP_MAX, weight, greatest));
    k_end(m->k);
    return k_name(m->k, emit(m->k, best, SCALAR), m->columns);
}

/* The row that records the column which each step took. */
static const Term *swap_of(const WorkMatrix *m, Size step) {
    return element_of(m, size_plus(m->rows, 1), step);
}

static void swap_columns(const WorkMatrix *m, Stretch rows, Size first, Size second) {
    const Size row = loop_through(m, rows);
    const ComplexTerm moved = z_held(m, z_element(m, row, first));
    z_assign(m, z_element(m, row, first), z_element(m, row, second));
    z_assign(m, z_element(m, row, second), moved);
    k_end(m->k);
}

static void repeat_swaps(const WorkMatrix *m, Stretch rows, Stretch steps) {
    const Size step = loop_through(m, steps);
    const Term *taken = term_cast(term_bitcast(swap_of(m, step), position_dtype(m)), PF_INT64);
    swap_columns(m, rows, step, k_name(m->k, emit(m->k, taken, SCALAR), m->columns));
    k_end(m->k);
}

/* Only in the columns after `step` and before `end`. That needs no test beyond their first vector,
 * if `end` starts a vector or ends the row. */
static void assign_later(const WorkMatrix *m, Size step, Size end, Size row, const Symbol *vector,
                         ComplexTerm value) {
    const Stretch vectors = vectors_over(m, size_plus(step, 1), end);
    const Size second = size_min(size_plus(vectors.first, 1), vectors.end);
    Size at = loop_through(m, (Stretch){vectors.first, second});
    const ComplexTerm place = z_vector(m, row, at);
    z_assign(m, place,
             z_select(is_less(m, step, columns_of(m, at)), z_with(value, vector, at), place));
    k_end(m->k);
    at = loop_through(m, (Stretch){second, vectors.end});
    z_assign(m, z_vector(m, row, at), z_with(value, vector, at));
    k_end(m->k);
}

static void divide_by_pivot(const WorkMatrix *m, Size step) {
    ComplexTerm pivot = z_element(m, step, step);
    const Term *is_singular = term_binary(PF_OP_EQ, z_weight(pivot), number_for(m, 0));
    pivot = z_held(m, z_select(is_singular, z_like(pivot, number_for(m, 1)), pivot));
    const Symbol *vector = symbol_below(m->k->g->sizes, "i", m->columns);
    assign_later(m, step, m->columns, step, vector,
                 z_over(z_vector(m, step, size_of_atom(vector)), pivot));
}

static void eliminate(const WorkMatrix *m, Size step, Size end, Stretch rows) {
    const Symbol *vector = symbol_below(m->k->g->sizes, "i", m->columns);
    const Size row = loop_through(m, rows), at = size_of_atom(vector);
    const ComplexTerm factor = z_held(m, z_negated(z_element(m, row, step)));
    assign_later(m, step, end, row, vector,
                 z_fma(factor, z_vector(m, step, at), z_vector(m, row, at)));
    k_end(m->k);
}

/* Takes the rows outside the panel through its steps. */
static void apply_panel(const WorkMatrix *m, Stretch panel) {
    if (!size_is(panel.first, 0)) {
        const Stretch earlier = {size_of(0), panel.first};
        repeat_swaps(m, loop_through_pieces(m, earlier, BLOCK_ROWS), panel);
        k_end(m->k);
    }
    if (size_same(panel.end, m->rows)) {
        return;
    }
    const Stretch block = loop_through_pieces(m, (Stretch){panel.end, m->rows}, BLOCK_ROWS);
    repeat_swaps(m, block, panel);
    const Size beyond = size_plus(panel.first, PANEL_ROWS);
    eliminate(m, loop_through(m, panel), size_min(beyond, m->columns), block);
    k_end(m->k);
    RowMultiples multiples = multiples_new(m);
    multiples.factor = z_element(m, size_of_atom(multiples.row), size_of_atom(multiples.other));
    multiples.others = panel;
    k_if(m->k, size_lt(beyond, m->columns));
    subtract_from_rows(m, &multiples, block, vectors_over(m, beyond, m->columns));
    k_end(m->k);
    k_end(m->k);
}

void emit_lu(const WorkMatrix *m) {
    const Size vector = loop_through(m, vectors_over(m, size_of(0), m->columns));
    assign(m, vector_of(m, m->rows, vector), as_element(m, columns_of(m, vector)));
    k_end(m->k);
    const Stretch steps = {size_of(0), size_min(m->rows, m->columns)};
    const Stretch panel = loop_through_pieces(m, steps, PANEL_ROWS);
    const Size step = loop_through(m, panel), pivot = find_pivot(m, step);
    assign(m, swap_of(m, step), as_element(m, pivot));
    swap_columns(m, panel, step, pivot);
    swap_columns(m, (Stretch){m->rows, size_plus(m->rows, 1)}, step, pivot);
    divide_by_pivot(m, step);
    eliminate(m, step, m->columns, (Stretch){size_plus(step, 1), panel.end});
    k_end(m->k);
    apply_panel(m, panel);
    k_end(m->k);
}
