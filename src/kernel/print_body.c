/* The statements of a kernel. */
#include "kernel/printer.h"

#include <string.h>

static void line(Printer *p, const char *format, ...) PRINTF_LIKE(2, 3);

static void line(Printer *p, const char *format, ...) {
    Text *text = &p->source->text;
    text_printf(text, "%*s", 4 * p->depth, "");
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(text, format, arguments);
    va_end(arguments);
    text_append(text, "\n", 1);
}

static CExpression operand(const Printer *p, int position) {
    return position < 0 ? (CExpression){0} : p->terms[position];
}

static bool is_struct(const Printer *p, int lanes) {
    return lanes > 1 && !p->dialect->vector_type;
}

/* A lane of a struct. Constants are held as scalars there, and are the same in every lane. */
static CExpression lane_of(Printer *p, CExpression value, const char *lane) {
    if (value.lanes <= 1) {
        return value;
    }
    return (CExpression){string_printf(p->arena, "%s.e[%s]", value.text, lane), value.dtype, 1};
}

static CExpression declare(Printer *p, const char *name, DType dtype, int lanes) {
    line(p, "%s %s;", type_name(p, dtype, lanes), name);
    return (CExpression){name, dtype, lanes};
}

static CExpression define(Printer *p, const char *name, CExpression value) {
    line(p, "%s %s = %s;", type_name(p, value.dtype, value.lanes), name, value.text);
    return (CExpression){name, value.dtype, value.lanes};
}

/* A struct whose lanes are these expressions. */
static CExpression define_lanes(Printer *p, const char *name, const CExpression *lanes, int count) {
    Text list = {.arena = p->arena};
    for (int i = 0; i < count; i++) {
        text_printf(&list, "%s%s", i ? ", " : "", lanes[i].text);
    }
    const char *braced = string_printf(p->arena, "{{%s}}", text_string(&list));
    return define(p, name, (CExpression){braced, lanes[0].dtype, count});
}

/* The operand as a value of its full width, which a constant struct is not yet. */
static CExpression whole_operand(Printer *p, int position, int user, char role) {
    const CExpression value = operand(p, position);
    const int count = position < 0 ? 0 : p->kernel->instructions[position].lanes;
    if (value.lanes == count) {
        return value;
    }
    CExpression lanes[MAX_LANES];
    for (int i = 0; i < count; i++) {
        lanes[i] = value;
    }
    return define_lanes(p, string_printf(p->arena, "v%d%c", user, role), lanes, count);
}

static void assign_lanes(Printer *p, int lanes, const char *to, const char *from) {
    line(p, "EACH_LANE(%d) %s = %s;", lanes, to, from);
}

/* EXTRACT, CONCAT and PERMUTE of structs */
static CExpression shuffle_struct(Printer *p, const pf_instruction *instruction, const char *name) {
    const int count = instruction->lanes;
    const uint64_t imm = (uint64_t)instruction->imm.integer;
    CExpression lanes[MAX_LANES] = {0};
    for (int i = 0; i < count; i++) {
        const bool second = instruction->op == PF_OP_CONCAT && i >= count / 2;
        const int lane = instruction->op == PF_OP_EXTRACT  ? (int)imm + i
                         : instruction->op == PF_OP_CONCAT ? i % (count / 2)
                                                           : (int)(imm >> 4 * i & 15);
        lanes[i] = lane_of(p, operand(p, second ? instruction->b : instruction->a),
                           string_printf(p->arena, "%d", lane));
    }
    return count == 1 ? define(p, name, lanes[0]) : define_lanes(p, name, lanes, count);
}

static CExpression print_lane_by_lane(Printer *p, const pf_instruction *instruction,
                                      const char *name) {
    const CExpression result = declare(p, name, instruction->dtype, instruction->lanes);
    Holes holes = {.result = lane_of(p, result, "l"),
                   .a = lane_of(p, operand(p, instruction->a), "l"),
                   .b = lane_of(p, operand(p, instruction->b), "l"),
                   .c = lane_of(p, operand(p, instruction->c), "l"),
                   .integer = instruction->imm.integer};
    const char *text = operation_text(p, instruction, &holes);
    if (strstr(text, "$r")) {
        line(p, "EACH_LANE(%d) %s", result.lanes, fill_holes(p, text, &holes));
    } else {
        assign_lanes(p, result.lanes, holes.result.text, fill_holes(p, text, &holes));
    }
    return result;
}

static CExpression print_operation(Printer *p, int position, const char *name, bool folded) {
    const pf_instruction *instruction = &p->kernel->instructions[position];
    const pf_op op = instruction->op;
    if (!p->dialect->vector_type && op_has(op, KOP_MOVES_LANES)) {
        return shuffle_struct(p, instruction, name);
    }
    if (is_struct(p, instruction->lanes) && !op_has(op, KOP_WHOLE)) {
        return print_lane_by_lane(p, instruction, name);
    }
    Holes holes = {.result = {name, NO_DTYPE, instruction->lanes},
                   .integer = instruction->imm.integer};
    holes.a = whole_operand(p, instruction->a, position, 'a');
    holes.b = whole_operand(p, instruction->b, position, 'b');
    holes.c = whole_operand(p, instruction->c, position, 'c');
    const char *text = operation_text(p, instruction, &holes);
    CExpression result = holes.result;
    if (strstr(text, "$r")) {
        declare(p, name, result.dtype, result.lanes);
        line(p, "%s", fill_holes(p, text, &holes));
        return result;
    }
    result.text = fill_holes(p, text, &holes);
    return folded ? result : define(p, name, result);
}

static const char *element(Printer *p, const pf_instruction *access, const char *offset) {
    const char *index = operand(p, access->a).text;
    return string_printf(p->arena, "m%d[%s%s]", (int)access->imm.integer,
                         *offset ? tight(p, index) : index, offset);
}

/* The holes of a LOAD, STORE or PREFETCH. */
static Holes access_holes(Printer *p, const pf_instruction *access, int lanes) {
    ENSURE(access->imm.integer >= 0 && access->imm.integer < p->kernel->memory_count);
    const pf_memory *memory = &p->kernel->memories[access->imm.integer];
    const CExpression index = operand(p, access->a);
    const char *offset = access->flags & PF_NEAR && p->dialect->near_element
                             ? fill_holes(p, p->dialect->near_element, &(Holes){.a = index})
                             : tight(p, index.text);
    const char *address = string_printf(p->arena, "m%d + %s", (int)access->imm.integer, offset);
    return (Holes){.result = {NULL, memory->dtype, lanes},
                   .a = {address, memory->dtype, lanes},
                   .b = operand(p, access->b),
                   .qualifier = memory->space == PF_SPACE_GLOBAL  ? p->dialect->global_qualifier
                                : memory->space == PF_SPACE_LOCAL ? p->dialect->local_qualifier
                                                                  : ""};
}

static CExpression print_load(Printer *p, const pf_instruction *load, const char *name) {
    const Holes holes = access_holes(p, load, load->lanes);
    CExpression value = {element(p, load, ""), load->dtype, load->lanes};
    ENSURE(holes.a.dtype == value.dtype);
    if (is_struct(p, value.lanes) && !(load->flags & PF_ALIGNED)) {
        value = declare(p, name, value.dtype, value.lanes);
        assign_lanes(p, value.lanes, lane_of(p, value, "l").text, element(p, load, " + l"));
        return value;
    }
    if (is_struct(p, value.lanes)) {
        const char *text = find_spelling(p, PF_OP_LOAD, value.dtype, value.lanes);
        value.text = fill_holes(p, text ? text : "*(const $T *)($a)", &holes);
    } else if (value.lanes > 1) {
        value.text = fill_holes(p, need_spelling(p, PF_OP_LOAD, value.dtype, value.lanes), &holes);
    }
    return define(p, name, value);
}

static void print_store(Printer *p, int position) {
    const pf_instruction *store = &p->kernel->instructions[position];
    const int lanes = p->kernel->instructions[store->b].lanes;
    Holes holes = access_holes(p, store, lanes);
    ENSURE(holes.a.dtype == p->kernel->instructions[store->b].dtype);
    if (lanes == 1) {
        line(p, "%s = %s;", element(p, store, ""), holes.b.text);
    } else if (!is_struct(p, lanes)) {
        line(p, "%s;", fill_holes(p, need_spelling(p, PF_OP_STORE, holes.b.dtype, lanes), &holes));
    } else if (store->flags & PF_ALIGNED) {
        holes.b = whole_operand(p, store->b, position, 'b');
        line(p, "%s;", fill_holes(p, "*($T *)($a) = $b", &holes));
    } else {
        assign_lanes(p, lanes, element(p, store, " + l"), lane_of(p, holes.b, "l").text);
    }
}

static void print_prefetch(Printer *p, const pf_instruction *prefetch) {
    Holes holes = access_holes(p, prefetch, 1);
    holes.integer = (prefetch->flags & PF_SOON) != 0;
    const char *text = find_spelling(p, PF_OP_PREFETCH, holes.a.dtype, 1);
    if (text && p->kernel->memories[prefetch->imm.integer].space == PF_SPACE_GLOBAL) {
        line(p, "%s;", fill_holes(p, text, &holes));
    }
}

static CExpression print_load_matrices(Printer *p, const pf_instruction *load, const char *name) {
    Holes holes = access_holes(p, load, load->lanes);
    holes.integer = (load->flags & PF_TRANSPOSED) != 0;
    const char *text = fill_holes(p, need_spelling(p, load->op, load->dtype, load->lanes), &holes);
    return define(p, name, (CExpression){text, load->dtype, load->lanes});
}

static void print_copy(Printer *p, const pf_instruction *copy) {
    const pf_instruction *load = &p->kernel->instructions[copy->b];
    Holes holes = access_holes(p, copy, load->lanes);
    holes.b = access_holes(p, load, load->lanes).a;
    line(p, "%s;", fill_holes(p, need_spelling(p, copy->op, load->dtype, load->lanes), &holes));
}

/* A statement without operands. */
static void print_wait(Printer *p, pf_op op, int64_t integer) {
    line(p, "%s;", fill_holes(p, need_spelling(p, op, NO_DTYPE, 1), &(Holes){.integer = integer}));
}

static CExpression print_variable(Printer *p, const pf_instruction *variable, const char *name) {
    const CExpression start = operand(p, variable->a);
    const int lanes = p->kernel->instructions[variable->a].lanes;
    if (start.lanes == lanes) {
        return define(p, name, start);
    }
    const CExpression declared = declare(p, name, start.dtype, lanes);
    assign_lanes(p, lanes, lane_of(p, declared, "l").text, start.text);
    return declared;
}

static void print_set(Printer *p, const pf_instruction *set) {
    const CExpression variable = operand(p, set->a), value = operand(p, set->b);
    if (value.lanes != variable.lanes) {
        assign_lanes(p, variable.lanes, lane_of(p, variable, "l").text, value.text);
    } else if (value.lanes == 1) {
        line(p, "%s = %s;", variable.text, value.text);
    } else {
        line(p, "%s = %s;", variable.text, convert_vector(p, value, variable.dtype).text);
    }
}

static CExpression print_loop(Printer *p, const pf_instruction *loop, const char *name) {
    const pf_unroll unroll = (pf_unroll)loop->imm.integer;
    const char *pragma =
        unroll == PF_UNROLL_FULLY ? p->dialect->unroll_fully : p->dialect->unroll_never;
    if (pragma && unroll != PF_UNROLL_AUTO) {
        line(p, "%s", pragma);
    }
    const char *likely = unroll == PF_UNROLL_HOT ? p->dialect->likely : NULL;
    line(p, "for (%s %s = %s; %s%s%s < %s%s; %s += %s) {", type_name(p, loop->dtype, 1), name,
         operand(p, loop->a).text, likely ? likely : "", likely ? "(" : "", name,
         tight(p, operand(p, loop->b).text), likely ? ")" : "", name, operand(p, loop->c).text);
    p->depth++;
    return (CExpression){name, loop->dtype, 1};
}

static void print_control(Printer *p, const pf_instruction *instruction) {
    const pf_op op = instruction->op;
    p->depth -= op != PF_OP_IF;
    ENSURE(p->depth >= 1);
    if (op == PF_OP_IF) {
        line(p, "if (%s) {", operand(p, instruction->a).text);
    } else {
        line(p, op == PF_OP_ELSE ? "} else {" : "}");
    }
    p->depth += op != PF_OP_END;
}

static CExpression print_instruction(Printer *p, int position, bool folded) {
    const pf_instruction *instruction = &p->kernel->instructions[position];
    const pf_op op = instruction->op;
    const char *name = string_printf(p->arena, "%s%d",
                                     op == PF_OP_LOOP  ? "at"
                                     : op == PF_OP_VAR ? "var"
                                                       : "v",
                                     position);
    switch (op) {
    case PF_OP_CONST: return constant_term(p, instruction);
    case PF_OP_SCALAR:
        return (CExpression){string_printf(p->arena, "n%d", (int)instruction->imm.integer),
                             PF_INT64, 1};
    case PF_OP_LOAD: return folded ? (CExpression){0} : print_load(p, instruction, name);
    case PF_OP_LOAD_MATRICES: return print_load_matrices(p, instruction, name);
    case PF_OP_VAR: return print_variable(p, instruction, name);
    case PF_OP_LOOP: return print_loop(p, instruction, name);
    case PF_OP_SOURCE: print_custom(p); break;
    case PF_OP_STORE: print_store(p, position); break;
    case PF_OP_PREFETCH: print_prefetch(p, instruction); break;
    case PF_OP_SET: print_set(p, instruction); break;
    case PF_OP_IF:
    case PF_OP_ELSE:
    case PF_OP_END: print_control(p, instruction); break;
    case PF_OP_BARRIER: print_wait(p, op, (instruction->flags & PF_LOCAL_ONLY) != 0); break;
    case PF_OP_COPY_ASYNC: print_copy(p, instruction); break;
    case PF_OP_SCHEDULE_FENCE:
    case PF_OP_AWAIT_COPIES: print_wait(p, op, instruction->imm.integer); break;
    default: return print_operation(p, position, name, folded);
    }
    return (CExpression){0};
}

static void declare_arrays(Printer *p) {
    enum { ALIGNMENT = 64 };
    int64_t offset = 0;
    for (int i = 0; i < p->kernel->memory_count; i++) {
        const pf_memory *memory = &p->kernel->memories[i];
        const bool is_local = memory->space == PF_SPACE_LOCAL;
        if (is_local && p->dialect->local_array) {
            const Holes holes = {.result = {string_printf(p->arena, "m%d", i), memory->dtype, 1},
                                 .integer = offset};
            line(p, "%s", fill_holes(p, p->dialect->local_array, &holes));
            offset += (memory->count * dtype_bytes(memory->dtype) + ALIGNMENT - 1) / ALIGNMENT *
                      ALIGNMENT;
        } else if (memory->space != PF_SPACE_GLOBAL) {
            line(p, "%s%s m%d[%lld] __attribute__((aligned(64)));",
                 is_local ? p->dialect->local_declarator : "", type_name(p, memory->dtype, 1), i,
                 (long long)(memory->count ? memory->count : 1));
        }
    }
}

void print_body(Printer *p) {
    const pf_kernel *kernel = p->kernel;
    p->depth = 1;
    p->terms = NEW_ARRAY(p->arena, CExpression, kernel->instruction_count);
    declare_arrays(p);
    const bool *folded = find_folded(p);
    for (int i = 0; i < kernel->instruction_count; i++) {
        p->terms[i] = print_instruction(p, i, folded[i]);
    }
    ENSURE(p->depth == 1);
}
