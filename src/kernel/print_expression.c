/* Constants and operations on values, for scalars and for OpenCL's vectors. */
#include "kernel/matrix_forms.h"
#include "kernel/printer.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static DType integer_of_size(DType dtype, bool is_signed) {
    switch (dtype_bytes(dtype)) {
    case 1: return is_signed ? PF_INT8 : PF_UINT8;
    case 2: return is_signed ? PF_INT16 : PF_UINT16;
    case 4: return is_signed ? PF_INT32 : PF_UINT32;
    default: return is_signed ? PF_INT64 : PF_UINT64;
    }
}

static CExpression apply_spelling(Printer *p, pf_op op, CExpression value, DType dtype) {
    if (value.dtype == dtype) {
        return value;
    }
    const Holes holes = {.result = {NULL, dtype, value.lanes}, .a = value};
    return (CExpression){fill_holes(p, need_spelling(p, op, dtype, value.lanes), &holes), dtype,
                         value.lanes};
}

static CExpression bitcast(Printer *p, CExpression value, DType dtype) {
    return apply_spelling(p, PF_OP_BITCAST, value, dtype);
}

CExpression convert_vector(Printer *p, CExpression value, DType dtype) {
    return apply_spelling(p, PF_OP_CAST, value, dtype);
}

static CExpression term_of(Printer *p, DType dtype, const char *text, const Holes *holes) {
    return (CExpression){fill_holes(p, text, holes), dtype, holes->result.lanes};
}

static const char *integer_literal(Printer *p, DType dtype, int64_t integer) {
    Arena *arena = p->arena;
    const long long value = integer;
    switch (dtype) {
    case PF_BOOL: return value ? "true" : "false";
    case PF_UINT8: return string_printf(arena, "(u8)%u", (uint8_t)value);
    case PF_INT8: return string_printf(arena, "(i8)%d", (int8_t)value);
    case PF_UINT16: return string_printf(arena, "(u16)%u", (uint16_t)value);
    case PF_INT16: return string_printf(arena, "(i16)%d", (int16_t)value);
    case PF_UINT32: return string_printf(arena, "%uU", (uint32_t)value);
    case PF_UINT64: return string_printf(arena, "%lluUL", (unsigned long long)value);
    case PF_INT32:
        return (int32_t)value == INT32_MIN ? "-2147483647 - 1"
                                           : string_printf(arena, "%d", (int32_t)value);
    default:
        return value == INT64_MIN ? "-9223372036854775807L - 1"
                                  : string_printf(arena, "%lldL", value);
    }
}

/* A short decimal that reads back as the same number. */
static const char *finite_literal(Printer *p, double value, bool single) {
    char digits[48];
    for (int precision = 6; precision <= 17; precision++) {
        (void)snprintf(digits, sizeof digits, "%.*g", precision, value);
        if ((single ? strtof(digits, NULL) : strtod(digits, NULL)) == value) {
            break;
        }
    }
    /* The host's locale chooses the decimal point, and may take several bytes for it. */
    const int whole = (int)strspn(digits, "-0123456789");
    const char *rest = digits + whole + strcspn(digits + whole, "e0123456789");
    return string_printf(p->arena, "%.*s.%s%s%s", whole, digits, *rest && *rest != 'e' ? "" : "0",
                         rest, single ? "f" : "");
}

static const char *real_literal(Printer *p, DType dtype, double value) {
    const bool single = dtype == PF_FLOAT32;
    const double rounded = single ? (float)value : value;
    if (isfinite(rounded)) {
        return finite_literal(p, rounded, single);
    }
    /* INFINITY and NAN come from headers that not every compiler has. */
    const int high = (signbit(rounded) ? 0x8000 : 0) | (single ? 0x7f80 : 0x7ff0) |
                     (isnan(rounded) ? (single ? 0x40 : 0x8) : 0);
    const char *bits =
        string_printf(p->arena, "0x%04x%s", high, single ? "0000U" : "000000000000UL");
    return bitcast(p, (CExpression){bits, integer_of_size(dtype, false), 1}, dtype).text;
}

CExpression constant_term(Printer *p, const pf_instruction *constant) {
    const DType dtype = constant->dtype;
    const int lanes = constant->lanes;
    const char *literal = dtype_is_float(dtype) ? real_literal(p, dtype, constant->imm.real)
                                                : integer_literal(p, dtype, constant->imm.integer);
    if (lanes == 1 || !p->dialect->vector_type) {
        return (CExpression){literal, dtype, 1};
    }
    const DType held = dtype == PF_BOOL ? PF_INT32 : dtype;
    if (dtype == PF_BOOL) {
        literal = constant->imm.integer ? "-1" : "0";
    }
    return (CExpression){string_printf(p->arena, "(%s)(%s)", type_name(p, held, lanes), literal),
                         held, lanes};
}

static const char *operator_text(pf_op op) {
    const char *text = kernel_operation(op)->c_text;
    ENSURE(text);
    return text;
}

static const char *function_text(Printer *p, const char *name, int operands, DType dtype) {
    const char *spelt = dtype == PF_FLOAT32 ? p->dialect->function32 : p->dialect->function64;
    return string_printf(p->arena, "%s(%s)", fill_holes(p, spelt, &(Holes){.name = name}),
                         operands == 1 ? "$a" : "$a, $b");
}

static bool may_overflow(const pf_instruction *instruction) {
    switch (instruction->op) {
    case PF_OP_ADD:
    case PF_OP_SUB:
    case PF_OP_MUL: return !(instruction->flags & PF_NO_WRAP);
    case PF_OP_NEG:
    case PF_OP_FMA:
    case PF_OP_SHL: return true;
    default: return false;
    }
}

static CExpression as_unsigned(Printer *p, CExpression value, DType dtype) {
    if (!value.text || value.dtype == dtype) {
        return value;
    }
    if (value.lanes > 1) {
        return bitcast(p, value, dtype);
    }
    return term_of(p, dtype, "($T)$a", &(Holes){.result = {NULL, dtype, 1}, .a = value});
}

/* Signed overflow is undefined in C, and narrow scalars become signed ints before any operator. */
static const char *integer_text(Printer *p, const pf_instruction *instruction, Holes *holes) {
    const DType dtype = instruction->dtype;
    const bool promoted = holes->result.lanes == 1 && dtype_bytes(dtype) < 4;
    const DType working = !may_overflow(instruction) ? dtype
                          : promoted                 ? PF_UINT32
                                                     : integer_of_size(dtype, false);
    const char *text = operator_text(instruction->op);
    if (working == dtype && !promoted) {
        return text;
    }
    holes->a = as_unsigned(p, holes->a, working);
    holes->b = as_unsigned(p, holes->b, working);
    holes->c = as_unsigned(p, holes->c, working);
    if (holes->result.lanes == 1) {
        return string_printf(p->arena, "($T)(%s)", text);
    }
    holes->a = bitcast(p, term_of(p, working, text, holes), dtype);
    return "$a";
}

/* Brings masks to the width of the first one, which becomes the result's. */
static void match_masks(Printer *p, CExpression *first, CExpression *second, Holes *holes) {
    if (second->text) {
        *second = convert_vector(p, *second, first->dtype);
    }
    holes->result.dtype = first->dtype;
}

static const char *logic_text(Printer *p, pf_op op, Holes *holes) {
    const bool masks = holes->result.lanes > 1;
    if (masks) {
        match_masks(p, &holes->a, &holes->b, holes);
    }
    if (op == PF_OP_NOT && !masks) {
        return "!$a";
    }
    if (op == PF_OP_MIN || op == PF_OP_MAX) {
        op = op == PF_OP_MIN ? PF_OP_AND : PF_OP_OR;
    }
    ENSURE(op == PF_OP_AND || op == PF_OP_OR || op == PF_OP_XOR || op == PF_OP_NOT);
    return operator_text(op);
}

static const char *select_text(Printer *p, Holes *holes) {
    if (holes->result.lanes > 1) {
        if (holes->result.dtype == PF_BOOL) {
            match_masks(p, &holes->b, &holes->c, holes);
        }
        const bool widens = holes->a.dtype == PF_INT32 && dtype_bytes(holes->result.dtype) == 8;
        holes->a = convert_vector(p, holes->a, integer_of_size(holes->result.dtype, true));
        /* Mesa 22.3 misreads the sign of such a mask, which is all that ?: looks at. */
        if (widens) {
            return "$a != ($A)(0) ? $b : $c";
        }
    }
    return operator_text(PF_OP_SELECT);
}

static const char *cast_text(Printer *p, DType from, Holes *holes) {
    const DType to = holes->result.dtype;
    if (holes->result.lanes == 1) {
        return to == PF_BOOL && from != PF_BOOL ? "$a != 0" : "($T)$a";
    }
    if (to == PF_BOOL) {
        holes->result.dtype = integer_of_size(holes->a.dtype, true);
        return from == PF_BOOL ? "$a" : "$a != ($A)(0)";
    }
    if (from == PF_BOOL) {
        holes->a = term_of(p, holes->a.dtype, "-$a", holes);
    }
    holes->a = convert_vector(p, holes->a, to);
    return "$a";
}

static const char *swizzle_text(Printer *p, const pf_instruction *instruction, Holes *holes) {
    if (holes->a.lanes == 1) {
        return "$a";
    }
    char lanes[MAX_LANES + 1] = {0};
    const uint64_t imm = (uint64_t)instruction->imm.integer;
    for (unsigned i = 0; i < instruction->lanes; i++) {
        lanes[i] =
            "0123456789abcdef"[(instruction->op == PF_OP_EXTRACT ? imm + i : imm >> 4 * i) & 15];
    }
    const bool from_mask = instruction->dtype == PF_BOOL && instruction->lanes == 1;
    if (!from_mask) {
        holes->result.dtype = holes->a.dtype;
    }
    return string_printf(p->arena, "%s.s%s%s", strchr(holes->a.text, '(') ? "($a)" : "$a", lanes,
                         from_mask ? " != 0" : "");
}

/* SPLAT and CONCAT */
static const char *vector_text(Printer *p, Holes *holes) {
    const bool pair = holes->b.text != NULL;
    if (holes->result.lanes == 1) {
        return "$a";
    }
    if (holes->result.dtype == PF_BOOL && holes->a.lanes == 1) {
        holes->result.dtype = PF_INT32;
        return pair ? "($T)(-(i32)$a, -(i32)$b)" : "($T)(-(i32)$a)";
    }
    if (holes->result.dtype == PF_BOOL) {
        match_masks(p, &holes->a, &holes->b, holes);
    }
    return pair ? "($T)($a, $b)" : "($T)($a)";
}

static const char *arithmetic_text(Printer *p, const pf_instruction *instruction, Holes *holes) {
    const pf_op op = instruction->op;
    const DType dtype = instruction->dtype;
    if (dtype == PF_BOOL) {
        return logic_text(p, op, holes);
    }
    if (op == PF_OP_FMA && !dtype_is_float(dtype)) {
        return integer_text(p, instruction, holes);
    }
    const char *spelling = find_spelling(p, op, dtype, holes->result.lanes);
    if (spelling) {
        return spelling;
    }
    if (!dtype_is_float(dtype)) {
        return integer_text(p, instruction, holes);
    }
    const KernelOperation *operation = kernel_operation(op);
    if (operation->types == TYPES_FUNCTION) {
        return function_text(p, operation->name, operation->operands, dtype);
    }
    return op == PF_OP_REM ? function_text(p, "fmod", 2, dtype) : operator_text(op);
}

const char *operation_text(Printer *p, const pf_instruction *instruction, Holes *holes) {
    const pf_op op = instruction->op;
    const int lanes = holes->result.lanes;
    holes->result.dtype = instruction->dtype;
    switch (op) {
    case PF_OP_GROUP_ID:
        return p->is_in_function ? "($T)group" : need_spelling(p, op, instruction->dtype, 1);
    case PF_OP_LOCAL_ID:
        return p->is_in_function ? "($T)thread" : need_spelling(p, op, instruction->dtype, 1);
    case PF_OP_BITCAST:
    case PF_OP_HALF_TO_FLOAT:
    case PF_OP_FLOAT_TO_HALF: return need_spelling(p, op, instruction->dtype, lanes);
    case PF_OP_MATRIX:
        return need_spelling(p, op, matrix_factor_dtype(instruction->imm.integer), holes->a.lanes);
    case PF_OP_GET: holes->result.dtype = holes->a.dtype; return "$a";
    case PF_OP_SPLAT:
    case PF_OP_CONCAT: return vector_text(p, holes);
    case PF_OP_EXTRACT:
    case PF_OP_PERMUTE: return swizzle_text(p, instruction, holes);
    case PF_OP_CAST: return cast_text(p, p->kernel->instructions[instruction->a].dtype, holes);
    case PF_OP_SELECT: return select_text(p, holes);
    case PF_OP_EQ:
    case PF_OP_NE:
    case PF_OP_LT:
    case PF_OP_LE:
        if (lanes > 1) {
            holes->result.dtype = integer_of_size(holes->a.dtype, true);
        }
        return operator_text(op);
    default:
        return kernel_operation(op)->feature ? need_spelling(p, op, instruction->dtype, lanes)
                                             : arithmetic_text(p, instruction, holes);
    }
}
