#include "plan/symbols.h"

#include <inttypes.h>

/* Where a size occurs in the signature. */
typedef struct SizePlace {
    const Port *port;
    int input, dim;
    Size size;
} SizePlace;

typedef struct Unknown {
    const Symbol *symbol;
    const SizePlace
        *place; /* whose size is stride * symbol + rest; NULL if the data gives the value */
    Size stride, rest;
    int64_t value;
} Unknown;

struct Solver {
    VEC(SizePlace) places;
    VEC(Unknown) unknowns; /* each needs only those before it */
};

static Unknown *find(const Solver *solver, const Symbol *symbol) {
    EACH(unknown, solver->unknowns)
        if (unknown->symbol == symbol) {
            return unknown;
        }
    return NULL;
}

static bool is_missing(void *solver, const Symbol *symbol) {
    return !find(solver, symbol);
}

static void list_places(Arena *arena, Solver *solver, const Plan *plan) {
    for (int input = 0; input < plan->inputs.count; input++) {
        const Port *port = &plan->inputs.items[input];
        if (port->kind == PORT_INT || port->kind == PORT_BOOL) {
            PUSH(arena, solver->places, (SizePlace){port, input, 0, port->size});
        }
        for (int dim = 0; port->kind == PORT_TENSOR && dim < port->shape.rank; dim++) {
            PUSH(arena, solver->places, (SizePlace){port, input, dim, port->shape.dims[dim]});
        }
    }
}

static bool add_equation(Arena *arena, Solver *solver, const Symbol *symbol, bool only_plain) {
    EACH(place, solver->places) {
        Size stride = size_of(0);
        if (only_plain ? size_as_symbol(place->size) != symbol : !size_uses(place->size, symbol)) {
            continue;
        }
        if (!size_stride(place->size, symbol, &stride)) {
            continue;
        }
        Size rest = size_replace(place->size, symbol, size_of(0));
        if (size_any_symbol(stride, is_missing, solver) ||
            size_any_symbol(rest, is_missing, solver)) {
            continue;
        }
        PUSH(arena, solver->unknowns, (Unknown){symbol, place, stride, rest, 0});
        return true;
    }
    return false;
}

static bool add_equations(Arena *arena, Solver *solver, const Plan *plan, bool only_plain) {
    bool added = false;
    EACH(symbol, plan->symbols)
        if (!find(solver, *symbol)) {
            added |= add_equation(arena, solver, *symbol, only_plain);
        }
    return added;
}

static const char *place_name(Arena *arena, const SizePlace *place) {
    if (place->port->kind == PORT_TENSOR) {
        return string_printf(arena, "dimension %d of input '%s'", place->dim, place->port->name);
    }
    return string_printf(arena, "input '%s'", place->port->name);
}

Solver *solver_new(Arena *arena, const Plan *plan) {
    Solver *solver = NEW(arena, Solver);
    list_places(arena, solver, plan);
    add_equations(arena, solver, plan, true);
    for (bool added = true; added;) {
        added = add_equations(arena, solver, plan, false);
    }
    EACH(place, solver->places)
        if (size_any_symbol(place->size, is_missing, solver)) {
            fail(PF_UNSUPPORTED,
                 "%s is %s, which does not tell the value of its symbols; export with a Dim that "
                 "some input's size is linear in",
                 place_name(arena, place), size_string(arena, place->size));
        }
    EACH(step, plan->steps)
        if (step->symbol && !find(solver, step->symbol)) {
            PUSH(arena, solver->unknowns, (Unknown){.symbol = step->symbol});
        }
    return solver;
}

static bool look_up(void *solver, const Symbol *symbol, Size *value) {
    const Unknown *unknown = find(solver, symbol);
    if (!unknown) {
        fail(PF_UNSUPPORTED, "the program uses the size %s, which none of its inputs tells",
             symbol->name);
    }
    *value = size_of(unknown->value);
    return true;
}

int64_t solver_symbol(const Solver *solver, const Symbol *symbol) {
    const Unknown *unknown = find(solver, symbol);
    return unknown ? unknown->value : 0;
}

int64_t solver_value(const Solver *solver, Size size) {
    return size_is_constant(size) ? size.constant
                                  : size_map(size, look_up, (void *)solver).constant;
}

static Size atom_extent(const Solver *solver, const Atom *atom) {
    if (atom->kind == ATOM_SYMBOL) {
        Size value;
        look_up((void *)solver, atom, &value);
        return value;
    }
    Size a = size_of(solver_extent(solver, atom->a));
    Size b = size_of(solver_extent(solver, atom->b));
    bool divides = atom->kind == ATOM_DIV || atom->kind == ATOM_MOD;
    return divides && !b.constant ? b : size_apply(atom->kind, a, b);
}

int64_t solver_extent(const Solver *solver, Size size) {
    Size total = size_of(size.constant);
    for (int t = 0; size.sum && t < size.sum->count; t++) {
        SizeTerm term = size.sum->items[t];
        Size product = size_of(term.coefficient);
        for (int i = 0; i < term.product->count; i++) {
            product = size_mul(product, atom_extent(solver, term.product->atoms[i]));
        }
        total = size_add(total, product);
    }
    return total.constant;
}

static bool is_read_from_data(void *solver, const Symbol *symbol) {
    const Unknown *unknown = find(solver, symbol);
    return unknown && !unknown->place;
}

bool solver_depends_on_data(const Solver *solver, Size size) {
    return size_any_symbol(size, is_read_from_data, (void *)solver);
}

void solver_set(Solver *solver, const Symbol *symbol, int64_t value) {
    Unknown *unknown = find(solver, symbol);
    ENSURE(unknown);
    unknown->value = value;
}

const char *solver_explain(const Solver *solver, Arena *arena, Size size) {
    Text text = {.arena = arena};
    EACH(unknown, solver->unknowns)
        if (size_uses(size, unknown->symbol)) {
            text_printf(&text, "%s%s is %" PRId64 ", from %s", text.length ? "; " : "",
                        unknown->symbol->name, unknown->value,
                        unknown->place ? place_name(arena, unknown->place) : "the data");
        }
    return text_string(&text);
}

static _Noreturn void fail_equation(Arena *arena, const Unknown *unknown, int64_t given) {
    Range range = unknown->symbol->range;
    Text text = {.arena = arena};
    text_printf(&text, "%s is %" PRId64 ", but the model takes ", place_name(arena, unknown->place),
                given);
    if (size_as_symbol(unknown->place->size)) {
        text_printf(&text, "sizes");
    } else {
        text_printf(&text, "%s for a whole %s", size_string(arena, unknown->place->size),
                    unknown->symbol->name);
    }
    if (range.min != INT64_MIN) {
        text_printf(&text, " from %" PRId64, range.min);
    }
    if (range.max != INT64_MAX) {
        text_printf(&text, " up to %" PRId64, range.max);
    }
    fail(PF_BAD_INPUT, "%s; give such an input, or export with a wider Dim", text_string(&text));
}

static int64_t solve_one(const Solver *solver, Arena *scratch, const Unknown *unknown,
                         int64_t given) {
    int64_t stride = solver_value(solver, unknown->stride);
    int64_t multiple = 0;
    if (stride == 0) {
        fail(PF_BAD_INPUT, "%s is %s, which does not tell %s when another size is 0",
             place_name(scratch, unknown->place), size_string(scratch, unknown->place->size),
             unknown->symbol->name);
    }
    if (__builtin_sub_overflow(given, solver_value(solver, unknown->rest), &multiple) ||
        multiple == INT64_MIN || multiple % stride != 0) {
        fail_equation(scratch, unknown, given);
    }
    int64_t value = multiple / stride;
    if (value < unknown->symbol->range.min || value > unknown->symbol->range.max) {
        fail_equation(scratch, unknown, given);
    }
    return value;
}

static void check_place(const Solver *solver, Arena *scratch, const SizePlace *place,
                        int64_t given) {
    int64_t wanted = solver_value(solver, place->size);
    if (given == wanted) {
        return;
    }
    if (size_is_constant(place->size)) {
        fail(PF_BAD_INPUT,
             "%s is %" PRId64 ", but the model was exported with %" PRId64
             "; give that, or export again with it in dynamic_shapes",
             place_name(scratch, place), given, wanted);
    }
    fail(PF_BAD_INPUT, "%s is %" PRId64 ", but must be %s = %" PRId64 " (%s)",
         place_name(scratch, place), given, size_string(scratch, place->size), wanted,
         solver_explain(solver, scratch, place->size));
}

void solver_solve(Solver *solver, Arena *scratch, const Measure *measures) {
    EACH(unknown, solver->unknowns) {
        const SizePlace *place = unknown->place;
        if (!place) {
            unknown->value = 0; /* so that no run depends on the data of the one before */
            continue;
        }
        unknown->value =
            solve_one(solver, scratch, unknown, measures[place->input].dims[place->dim]);
    }
    EACH(place, solver->places)
        check_place(solver, scratch, place, measures[place->input].dims[place->dim]);
}
