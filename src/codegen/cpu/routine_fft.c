/* Fourier transforms with a signal in each lane, so that a butterfly is plain vector arithmetic. A
 * core transposes a strip of signals into its own scratch memory, runs Stockham's passes between
 * the two halves of that, and transposes the results out. */
#include "codegen/cpu/routine.h"

#include <math.h>

typedef struct FftStrip {
    Kernel *k;
    const Stage *stage;
    Substitution point;
    Lanes lanes;
    int64_t length;
    Buffer *scratch;
    Size start;       /* of this group's part of it */
    Size first;       /* signal */
    int current_half; /* holds the latest values */
} FftStrip;

/* Element `column` of the signal in lane `lane`. */
static const Term *scratch_at(const FftStrip *s, int half, Size column, Size lane) {
    const Size row = size_plus(column, 2 * s->length * half);
    return term_load(s->k->g->terms, s->scratch,
                     size_add(size_add(s->start, size_times(row, s->lanes.count)), lane));
}

static ComplexTerm number_at(const FftStrip *s, int half, Size position) {
    const Size column = size_times(position, 2), lane = lane_index(s->lanes);
    return (ComplexTerm){scratch_at(s, half, column, lane),
                         scratch_at(s, half, size_plus(column, 1), lane)};
}

static ComplexTerm evaluated(const FftStrip *s, ComplexTerm z) {
    const Term *re = as_term(s->k, emit(s->k, z.re, s->lanes), s->lanes);
    return (ComplexTerm){re, as_term(s->k, emit(s->k, z.im, s->lanes), s->lanes)};
}

static void store_number(const FftStrip *s, Size position, ComplexTerm z) {
    const ComplexTerm place = number_at(s, !s->current_half, position);
    z = evaluated(s, z);
    emit_store(s->k, place.re, emit(s->k, z.re, s->lanes), s->lanes);
    emit_store(s->k, place.im, emit(s->k, z.im, s->lanes), s->lanes);
}

/* The lanes past the last signal repeat it. */
static Size signal_in(const FftStrip *s, const Symbol *lane) {
    const Size signals = s->stage->routine.rows, signal = size_add(s->first, size_of_atom(lane));
    const bool is_whole = size_is(size_mod(signals, size_of(s->lanes.count)), 0);
    return is_whole ? signal : size_min(signal, size_plus(signals, -1));
}

static void transpose_in(const FftStrip *s) {
    const Size side = size_of(s->lanes.count);
    const Symbol *lane = symbol_below(s->k->g->sizes, "row", side);
    const Symbol *within = symbol_below(s->k->g->sizes, "column", side);
    const Size column =
        size_add(cpu_loop_over_pieces(s->k, s->stage->inner.items[1]->limit, s->lanes.count),
                 size_of_atom(within));
    cpu_transpose_square(s->k, operand_element(s->stage, &s->point, 0, signal_in(s, lane), column),
                         scratch_at(s, s->current_half, column, size_of_atom(lane)), lane, within);
    k_end(s->k);
}

static void transpose_out(const FftStrip *s) {
    const Routine *routine = &s->stage->routine;
    const Size side = size_of(s->lanes.count);
    const Symbol *within = symbol_below(s->k->g->sizes, "row", side);
    const Symbol *lane = symbol_below(s->k->g->sizes, "column", side);
    const Size column = size_add(cpu_loop_over_pieces(s->k, routine->columns, s->lanes.count),
                                 size_of_atom(within));
    const Size source = size_times(column, routine->kind == ROUTINE_INVERSE_FFT_TO_REAL ? 2 : 1);
    const Size row = size_add(substitute_size(s->stage->address, &s->point),
                              size_mul(signal_in(s, lane), routine->columns));
    cpu_transpose_square(s->k, scratch_at(s, s->current_half, source, size_of_atom(lane)),
                         term_load(s->k->g->terms, s->stage->target, size_add(row, column)), within,
                         lane);
    k_end(s->k);
}

/* The complex signal whose forward transform is the one that is wanted. An inverse transform is
 * that of the signal in reverse. */
static ComplexTerm forward_input(const FftStrip *s, Size position) {
    TermPool *terms = s->k->g->terms;
    const Size length = size_of(s->length), reversed = size_sub(length, position);
    const Term *zero = term_like(s->stage->value, 0);
    if (s->stage->routine.kind == ROUTINE_FFT) {
        return number_at(s, s->current_half, position);
    }
    if (s->stage->routine.kind == ROUTINE_FFT_OF_REAL) {
        return (ComplexTerm){scratch_at(s, s->current_half, position, lane_index(s->lanes)), zero};
    }
    if (s->stage->routine.kind == ROUTINE_INVERSE_FFT) {
        return number_at(s, s->current_half, size_mod(reversed, length));
    }
    ComplexTerm z = number_at(s, s->current_half, size_min(position, reversed));
    const Term *at = term_size(terms, position), *mirror = term_size(terms, reversed);
    const Term *is_real = term_binary(PF_OP_OR, term_binary(PF_OP_EQ, at, mirror),
                                      term_binary(PF_OP_EQ, at, term_like(at, 0)));
    z.im = term_select(term_binary(PF_OP_LT, at, mirror), negated(z.im), z.im);
    z.im = term_select(is_real, zero, z.im);
    return z;
}

/* sum + x factor, without the work that a factor of 0 or 1 does not need. `sum` may be NULL. */
static const Term *add_multiple(const Term *sum, const Term *x, double factor) {
    const double rounding = 1e-12;
    if (fabs(factor) < rounding) {
        return sum;
    }
    if (fabs(fabs(factor) - 1) < rounding) {
        return !sum ? (factor > 0 ? x : negated(x)) : factor > 0 ? plus(sum, x) : minus(sum, x);
    }
    return sum ? term_fma(x, term_like(x, factor), sum) : times(x, term_like(x, factor));
}

/* Output `number` of a transform of `radix` points. Points that mirror each other share a cosine
 * and a sine. */
static ComplexTerm butterfly(const ComplexTerm *x, int radix, int number) {
    ComplexTerm even = x[0], odd = {0};
    if (radix % 2 == 0) {
        even.re = add_multiple(even.re, x[radix / 2].re, number % 2 ? -1 : 1);
        even.im = add_multiple(even.im, x[radix / 2].im, number % 2 ? -1 : 1);
    }
    const bool is_upper = 2 * number > radix;
    for (int i = 1; 2 * i < radix; i++) {
        const long double angle = 2 * M_PIl * i * (is_upper ? radix - number : number) / radix;
        const double cosine = (double)cosl(angle), sine = (double)sinl(angle);
        const ComplexTerm a = x[i], b = x[radix - i];
        even.re = add_multiple(even.re, plus(a.re, b.re), cosine);
        even.im = add_multiple(even.im, plus(a.im, b.im), cosine);
        odd.re = add_multiple(odd.re, minus(a.im, b.im), sine);
        odd.im = add_multiple(odd.im, minus(b.re, a.re), sine);
    }
    if (!odd.re) {
        return even;
    }
    return (ComplexTerm){add_multiple(even.re, odd.re, is_upper ? -1 : 1),
                         add_multiple(even.im, odd.im, is_upper ? -1 : 1)};
}

static ComplexTerm twiddled(const FftStrip *s, ComplexTerm z, Size turns) {
    const Term *re = operand_element(s->stage, &s->point, 1, size_of(0), turns);
    const Term *im = operand_element(s->stage, &s->point, 1, size_of(1), turns);
    return z_times(z, (ComplexTerm){re, im});
}

/* `done` is the product of the earlier passes' radices. */
static void run_pass(const FftStrip *s, int radix, int64_t done) {
    Kernel *k = s->k;
    const int64_t apart = s->length / radix;
    const Size block = size_times(k_loop(k, size_of(apart / done), PF_UNROLL_NEVER), done);
    const Size within = k_loop(k, size_of(done), PF_UNROLL_NEVER);
    ComplexTerm x[LARGEST_BUTTERFLY];
    for (int i = 0; i < radix; i++) {
        const Size position = size_plus(size_add(block, within), i * apart);
        x[i] = evaluated(s, done == 1 ? forward_input(s, position)
                                      : number_at(s, s->current_half, position));
    }
    for (int i = 0; i < radix; i++) {
        const ComplexTerm y = butterfly(x, radix, i);
        store_number(s, size_plus(size_add(size_times(block, radix), within), i * done),
                     i && apart > done ? twiddled(s, y, size_times(block, i)) : y);
    }
    k_end(k);
    k_end(k);
}

/* A butterfly's cost grows with its square, so only primes get a larger one than usual. */
static int next_radix(int64_t rest) {
    enum { USUAL = 8 };
    for (int radix = USUAL; radix > 1; radix--) {
        if (rest % radix == 0) {
            return radix;
        }
    }
    int prime = USUAL + 1;
    while (rest % prime) {
        prime++;
    }
    return prime;
}

static void transform_strip(FftStrip *s) {
    transpose_in(s);
    for (int64_t done = 1; done < s->length;) {
        const int radix = next_radix(s->length / done);
        run_pass(s, radix, done);
        done *= radix;
        s->current_half ^= 1;
    }
    if (s->stage->routine.kind == ROUTINE_FFT_OF_REAL) {
        const Ref zero = k_real(s->k, s->stage->value->dtype, 0);
        const Size middle = size_of(s->length % 2 ? 0 : s->length / 2);
        emit_store(s->k, number_at(s, s->current_half, size_of(0)).im, zero, s->lanes);
        emit_store(s->k, number_at(s, s->current_half, middle).im, zero, s->lanes);
    }
    transpose_out(s);
}

void schedule_fft(Codegen *g, const Stage *stage) {
    Kernel *k = kernel_new(g, 1, true);
    const DType dtype = stage->value->dtype;
    FftStrip s = {k, stage, .lanes = k_new_lanes(k, cpu_lanes(g, dtype)),
                  .length = stage->inner.items[3]->limit.constant};
    Loops items = stage->loops;
    const Size strip =
        loops_add(g, &items, size_ceil_div(stage->routine.rows, size_of(s.lanes.count)));
    const Size count = loops_total(&items);
    const int64_t room = 4 * s.length * s.lanes.count;
    const Size groups = size_min(count, size_of(g->device->compute_units));
    s.scratch = buffer_new(g, BUFFER_TEMPORARY, dtype, size_times(groups, room));
    const Size group = k_group_id(k, groups), divisor = size_max(groups, size_of(1));
    s.start = size_times(group, room);
    const Size item =
        k_loop_between(k, size_div(size_mul(group, count), divisor),
                       size_div(size_mul(size_plus(group, 1), count), divisor), size_of(1), count);
    loops_unflatten(&items, item, &s.point);
    s.first = size_times(substitute_size(strip, &s.point), s.lanes.count);
    transform_strip(&s);
    launch_part(k, "fft", stage);
}
