/* Which operators take complex numbers, and by which rule. */
#include "ops/complex.h"

/* The operator's own rule with another first operand. */
static Value *own_rule_with(Builder *b, const Node *node, int position, Value *operand) {
    Arg *args = arena_copy(b->arena, node->args, (size_t)node->arg_count, sizeof(Arg));
    args[position] = ARG(operand);
    Node changed = *node;
    changed.args = args;
    return node->op->expand(b, &changed);
}

static Value *of_conjugate(Builder *b, const Node *node) {
    return own_rule_with(b, node, 0, conjugate(b, get_self(node)));
}

/* As a view, so that functionalize can follow a write through it. */
static Value *adjoint(Builder *b, const Node *node) {
    return own_rule_with(b, node, 0, CALL(b, OP_CONJ_VIEW, get_self(node)));
}

static Value *conjugate_view(Builder *b, const Node *node) {
    return CALL(b, OP_CONJ_VIEW, get_self(node));
}

static Value *variance(Builder *b, const Node *node) {
    const ComplexParts z = parts_of(b, get_self(node));
    Value *first = own_rule_with(b, node, 0, z.re);
    return add(b, first, own_rule_with(b, node, 0, z.im));
}

static OpRule *const rules[OP_COUNT] = {
    [OP_CLONE] = complex_partwise,
    [OP_FULL] = complex_partwise,
    [OP_VIEW] = complex_partwise,
    [OP_PERMUTE] = complex_partwise,
    [OP_EXPAND] = complex_partwise,
    [OP_SLICE] = complex_partwise,
    [OP_AS_STRIDED] = complex_partwise,
    [OP_DIAGONAL] = complex_partwise,
    [OP_UNFOLD] = complex_partwise,
    [OP_FLIP] = complex_partwise,
    [OP_CAT] = complex_partwise,
    [OP_CONSTANT_PAD] = complex_partwise,
    [OP_SLICE_SCATTER] = complex_partwise,
    [OP_INDEX] = complex_partwise,
    [OP_INDEX_SELECT] = complex_partwise,
    [OP_GATHER] = complex_partwise,
    [OP_INDEX_PUT] = complex_partwise,
    [OP_SCATTER] = complex_partwise,
    [OP_SCATTER_ADD] = complex_partwise,
    [OP_WHERE] = complex_partwise,
    [OP_NEG] = complex_partwise,
    [OP_SUM] = complex_partwise,
    [OP_CUMSUM] = complex_partwise,
    [OP_COL2IM] = complex_partwise,
    [OP_TO_COPY] = complex_convert,
    [OP_VIEW_DTYPE] = complex_reinterpret,
    [OP_REAL] = expand_part,
    [OP_CONJ] = conjugate_view,
    [OP_MH] = adjoint,
    [OP_MATRIX_H] = adjoint,
    [OP_ADJOINT] = adjoint,
    [OP_CONJ_VIEW] = complex_function,
    [OP_CONJ_PHYSICAL] = complex_function,
    [OP_CONJ_PHYSICAL_COPY] = complex_function,
    [OP_ABS] = complex_function,
    [OP_ANGLE] = complex_function,
    [OP_SIGN] = complex_function,
    [OP_ISREAL] = complex_function,
    [OP_ISINF] = complex_function,
    [OP_ISFINITE] = complex_function,
    [OP_SQRT] = complex_function,
    [OP_EXP] = complex_function,
    [OP_EXPM1] = complex_function,
    [OP_LOG] = complex_function,
    [OP_LOG2] = complex_function,
    [OP_LOG10] = complex_function,
    [OP_LOG1P] = complex_function,
    [OP_SIN] = complex_function,
    [OP_COS] = complex_function,
    [OP_TAN] = complex_function,
    [OP_SINH] = complex_function,
    [OP_COSH] = complex_function,
    [OP_TANH] = complex_function,
    [OP_ADD] = complex_arithmetic,
    [OP_SUB] = complex_arithmetic,
    [OP_MUL] = complex_arithmetic,
    [OP_DIV] = complex_arithmetic,
    [OP_DIV_MODE] = complex_arithmetic,
    [OP_POW] = complex_power,
    [OP_POW_TENSOR_SCALAR] = complex_power,
    [OP_EQ] = complex_comparison,
    [OP_NE] = complex_comparison,
    [OP_BMM] = complex_bilinear,
    [OP_CONVOLUTION] = complex_bilinear,
    [OP_PROD] = complex_product,
    [OP_CUMPROD] = complex_product,
    [OP_VDOT] = of_conjugate,
    [OP_LINALG_VECDOT] = of_conjugate,
};

/* The rules that are right for complex operands as they stand. */
static OpRule *const general_rules[] = {
    /* Types and sizes */
    infer_view_as_real, infer_region, infer_cond, infer_while_loop, infer_scan, expand_sym_size,
    expand_sym_numel, expand_sym_storage_offset, expand_sym_is_contiguous, expand_assert_metadata,
    /* Views */
    expand_synonym, expand_part, expand_alias, expand_reshape_as, expand_reshape_alias,
    expand_flatten, expand_unflatten, expand_unsqueeze, expand_squeeze, expand_atleast_1d,
    expand_atleast_2d, expand_atleast_3d, expand_expand_as, expand_broadcast_tensors,
    expand_meshgrid, expand_transpose, expand_t, expand_matrix_transpose, expand_reverse_dims,
    expand_movedim, expand_select, expand_narrow, expand_view_copy, expand_split_with_sizes,
    expand_split, expand_chunk, expand_unbind, expand_tensor_split, expand_hsplit, expand_vsplit,
    expand_dsplit,
    /* Moving elements */
    expand_zeros, expand_ones, expand_full_like, expand_scalar_tensor, expand_fill, expand_copy,
    expand_to, expand_eye, expand_select_scatter, expand_as_strided_scatter, expand_stack,
    expand_stack_along, expand_repeat, expand_tile, expand_roll, expand_fftshift, expand_flip_side,
    expand_rot90, expand_triangle, expand_diagonal_scatter, expand_diag_embed, expand_diag,
    expand_diagflat, expand_fill_diagonal, expand_block_diag, expand_pad, expand_reflection_pad,
    expand_replication_pad, expand_where, expand_masked_fill, expand_index_by_mask,
    expand_index_put_by_mask, expand_unsafe_index, expand_masked_select, expand_masked_scatter,
    expand_take, expand_take_along_dim, expand_repeat_interleave, expand_repeat_interleave_int,
    expand_index_add, expand_index_copy, expand_index_fill, expand_embedding, expand_scatter_value,
    expand_pixel_shuffle, expand_pixel_unshuffle, expand_im2col, expand_pad_sequence,
    /* Arithmetic */
    expand_is_nan, expand_logical_not, expand_logical, expand_rsub, expand_reciprocal, expand_rsqrt,
    expand_square, expand_sigmoid, expand_sum, expand_prod, expand_mean, expand_sum_to_size,
    expand_count_nonzero, expand_any, expand_all, expand_std, expand_var_of_all, expand_vector_norm,
    expand_linalg_norm, expand_matrix_norm, expand_trace, expand_diff, expand_add_combined,
    expand_lerp, expand_is_close,
    /* Products */
    expand_mm, expand_mv, expand_dot, expand_matmul, expand_linear, expand_addmm, expand_addmv,
    expand_addbmm, expand_baddbmm, expand_outer, expand_addr, expand_inner, expand_einsum,
    expand_tensordot, expand_kron, expand_cross, expand_linalg_cross, expand_multi_dot,
    expand_matrix_power, expand_conv,
    /* Transforms */
    expand_fft, expand_core_fft, expand_stft, expand_istft,
    /* Linear algebra */
    expand_lu_factor, expand_lu, expand_lu_unpack, expand_lu_solve, expand_det, expand_slogdet,
    expand_inverse, expand_solve, expand_solve_triangular, expand_triangular_solve, expand_cholesky,
    expand_cholesky_solve, expand_cholesky_inverse, expand_tensorinv, expand_tensorsolve, expand_qr,
    expand_geqrf, expand_ormqr, expand_check_errors, expand_householder_product, expand_matrix_exp,
    expand_svdvals};

static bool is_complex(const Arg *arg) {
    if (arg->kind == ARG_LIST) {
        EACH(item, arg->list) {
            if (is_complex(item)) {
                return true;
            }
        }
    }
    return arg->kind == ARG_COMPLEX || (arg->kind == ARG_DTYPE && dtype_is_complex(arg->dtype)) ||
           (arg->kind == ARG_VALUE && dtype_is_complex(arg->value->dtype));
}

bool node_takes_complex(const Node *node) {
    return is_complex(&(Arg){.kind = ARG_LIST, .list = {node->args, node->arg_count}});
}

OpRule *complex_rule_of(const Node *node) {
    const Op *op = node->op;
    if (op->id == OP_CUSTOM || !node_takes_complex(node)) {
        return NULL;
    }
    if (rules[op->id] || op->expand == expand_var) {
        return rules[op->id] ? rules[op->id] : variance;
    }
    for (int i = 0; i < COUNT_OF(general_rules); i++) {
        if (general_rules[i] == op->expand || general_rules[i] == op->infer) {
            return NULL;
        }
    }
    fail(PF_UNSUPPORTED, "%s is not supported for complex numbers; work on view_as_real instead",
         op->name);
}
