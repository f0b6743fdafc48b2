/* Type names, and the filling in of a dialect's texts. */
#include "kernel/printer.h"

#include <string.h>

static const struct {
    const char *own, *opencl;
} type_names[LAST_DTYPE + 1] = {
    [PF_BOOL] = {"bool", "bool"},     [PF_UINT8] = {"u8", "uchar"},
    [PF_INT8] = {"i8", "char"},       [PF_UINT16] = {"u16", "ushort"},
    [PF_INT16] = {"i16", "short"},    [PF_UINT32] = {"u32", "uint"},
    [PF_INT32] = {"i32", "int"},      [PF_UINT64] = {"u64", "ulong"},
    [PF_INT64] = {"i64", "long"},     [PF_FLOAT32] = {"f32", "float"},
    [PF_FLOAT64] = {"f64", "double"},
};

const char *type_name(Printer *p, DType dtype, int lanes) {
    ENSURE(dtype <= LAST_DTYPE && type_names[dtype].own && lanes >= 1 && lanes <= MAX_LANES);
    if (lanes == 1) {
        return type_names[dtype].own;
    }
    p->source->uses_vector[dtype][lanes] = true;
    return string_printf(p->arena, "%sx%d", type_names[dtype].own, lanes);
}

const char *tight(Printer *p, const char *expression) {
    bool loose = expression[0] == '-';
    int depth = 0;
    for (const char *at = expression; *at && !loose; at++) {
        depth += (*at == '(' || *at == '[') - (*at == ')' || *at == ']');
        loose = *at == ' ' && depth == 0;
    }
    return loose ? string_printf(p->arena, "(%s)", expression) : expression;
}

/* Whether the hole is a whole argument, subscript or right-hand side. */
static bool stands_alone(const char *text, const char *hole) {
    const char *before = hole;
    while (before > text && before[-1] == ' ') {
        before--;
    }
    return (before == text || strchr("([,=", before[-1])) && strchr(")],;", hole[2]) &&
           (before - text < 2 || before[-1] != '=' || before[-2] == ' ');
}

static const char *operand_hole(Printer *p, const char *text, const char *hole,
                                CExpression operand) {
    if (!operand.text) {
        return NULL;
    }
    return stands_alone(text, hole) ? operand.text : tight(p, operand.text);
}

static const char *hole_text(Printer *p, const char *text, const char *hole, const Holes *holes) {
    const CExpression result = holes->result;
    const char *lanes = result.lanes > 1 ? string_printf(p->arena, "%d", result.lanes) : "";
    switch (hole[1]) {
    case 'a': return operand_hole(p, text, hole, holes->a);
    case 'b': return operand_hole(p, text, hole, holes->b);
    case 'c': return operand_hole(p, text, hole, holes->c);
    case 'r': return result.text;
    case 'T': return type_name(p, result.dtype, result.lanes);
    case 'A': return type_name(p, holes->a.dtype, holes->a.lanes);
    case 'O': return string_printf(p->arena, "%s%s", type_names[result.dtype].opencl, lanes);
    case 'N': return lanes;
    case 'S': return holes->qualifier;
    case 'F': return holes->name;
    case 'i': return string_printf(p->arena, "%lld", (long long)holes->integer);
    default: return NULL;
    }
}

const char *fill_holes(Printer *p, const char *text, const Holes *holes) {
    Text filled = {.arena = p->arena};
    const char *rest = text;
    for (const char *hole = strchr(rest, '$'); hole; hole = strchr(rest, '$')) {
        const char *filling = hole_text(p, text, hole, holes);
        if (!filling) {
            fail(PF_SYSTEM, "the backend's dialect has nothing to put for %.2s in \"%s\"", hole,
                 text);
        }
        text_append(&filled, rest, (size_t)(hole - rest));
        text_append(&filled, filling, strlen(filling));
        rest = hole + 2;
    }
    text_append(&filled, rest, strlen(rest));
    return text_string(&filled);
}

const char *find_spelling(const Printer *p, pf_op op, DType dtype, int lanes) {
    for (const pf_spelling *s = p->dialect->spellings; s && s->text; s++) {
        const bool lanes_match = s->vectors > 1 ? lanes == s->vectors : !s->vectors || lanes > 1;
        if (s->op == op && (!s->dtype || s->dtype == dtype) && lanes_match) {
            return s->text;
        }
    }
    return NULL;
}

const char *need_spelling(const Printer *p, pf_op op, DType dtype, int lanes) {
    const char *text = find_spelling(p, op, dtype, lanes);
    if (!text) {
        fail(PF_UNSUPPORTED,
             "the backend's dialect has no spelling for operation %d of portfire/kernel.h, which "
             "kernel %s uses",
             (int)op, p->kernel->name);
    }
    return text;
}
