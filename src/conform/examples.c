#include "conform/examples.h"

#include "ops/helpers.h"

#define AT(operand, ...) element(&(operand), (const int64_t[EXAMPLE_RANK]){__VA_ARGS__})

/* 0 outside the operand, as if it were padded. */
static double element(const Operand *operand, const int64_t *index) {
    int64_t position = 0;
    for (int dim = 0; dim < EXAMPLE_RANK && operand->sizes[dim]; dim++) {
        if (index[dim] < 0 || index[dim] >= operand->sizes[dim]) {
            return 0;
        }
        position = position * operand->sizes[dim] + index[dim];
    }
    return operand->values[position];
}

static Value *build_map(Builder *b, Value *const *in) {
    return add(b, mul(b, CALL(b, OP_TANH, in[0]), in[1]), 2);
}

static double expect_map(const Operand *in, const int64_t *at) {
    return tanh(AT(in[0], at[0], at[1])) * AT(in[1], at[1]) + 2;
}

static Value *build_transpose(Builder *b, Value *const *in) {
    return negate(b, transpose(b, in[0], 0, 1));
}

static double expect_transpose(const Operand *in, const int64_t *at) {
    return -AT(in[0], at[1], at[0]);
}

static Value *build_squares(Builder *b, Value *const *in) {
    return reduce_dim(b, OP_SUM, square(b, in[0]), 1, false);
}

static double expect_squares(const Operand *in, const int64_t *at) {
    double sum = 0;
    for (int64_t i = 0; i < in[0].sizes[1]; i++) {
        sum += AT(in[0], at[0], i) * AT(in[0], at[0], i);
    }
    return sum;
}

static Value *build_maximum(Builder *b, Value *const *in) {
    return reduce_dim(b, OP_AMAX, in[0], 0, false);
}

static double expect_maximum(const Operand *in, const int64_t *at) {
    double top = -INFINITY;
    for (int64_t i = 0; i < in[0].sizes[0]; i++) {
        top = fmax(top, AT(in[0], i, at[0]));
    }
    return top;
}

static Value *build_log_softmax(Builder *b, Value *const *in) {
    return CALL(b, OP_LOG_SOFTMAX, in[0], 1);
}

static double expect_log_softmax(const Operand *in, const int64_t *at) {
    double total = 0;
    for (int64_t i = 0; i < in[0].sizes[1]; i++) {
        total += exp(AT(in[0], at[0], i));
    }
    return AT(in[0], at[0], at[1]) - log(total);
}

static Value *build_linear(Builder *b, Value *const *in) {
    return absolute(b, CALL(b, OP_LINEAR, in[0], in[1], in[2]));
}

static double expect_linear(const Operand *in, const int64_t *at) {
    double sum = AT(in[2], at[1]);
    for (int64_t k = 0; k < in[0].sizes[1]; k++) {
        sum += AT(in[0], at[0], k) * AT(in[1], at[1], k);
    }
    return fabs(sum);
}

static Value *build_batched(Builder *b, Value *const *in) {
    return CALL(b, OP_BMM, transpose(b, in[0], 1, 2), in[1]);
}

static double expect_batched(const Operand *in, const int64_t *at) {
    double sum = 0;
    for (int64_t k = 0; k < in[0].sizes[1]; k++) {
        sum += AT(in[0], at[0], k, at[1]) * AT(in[1], at[0], k, at[2]);
    }
    return sum;
}

/* Padded by 1. The weight's shape tells the groups, and any kernel but 3x3 has a stride of 2. */
static Value *build_convolution(Builder *b, Value *const *in) {
    const int stride = size_is(size_at(in[1], 3), 3) ? 1 : 2;
    return CALL(b, OP_CONV2D, in[0], in[1], in[2], INTS(stride, stride), INTS(1, 1), INTS(1, 1),
                size_div(size_at(in[0], 1), size_at(in[1], 1)));
}

static double expect_convolution(const Operand *in, const int64_t *at) {
    const int64_t *weight = in[1].sizes, stride = weight[3] == 3 ? 1 : 2;
    const int64_t groups = in[0].sizes[1] / weight[1];
    const int64_t first = at[1] / (weight[0] / groups) * weight[1];
    double sum = AT(in[2], at[1]);
    for (int64_t c = 0; c < weight[1]; c++) {
        for (int64_t tap = 0; tap < weight[2] * weight[3]; tap++) {
            const int64_t y = tap / weight[3], x = tap % weight[3];
            sum += AT(in[0], at[0], first + c, at[2] * stride + y - 1, at[3] * stride + x - 1) *
                   AT(in[1], at[1], c, y, x);
        }
    }
    return sum;
}

static Value *build_attention(Builder *b, Value *const *in) {
    return CALL(b, OP_ATTENTION, in[0], in[1], in[2], NONE, 0.0, (bool)true);
}

static double expect_attention(const Operand *in, const int64_t *at) {
    const int64_t depth = in[0].sizes[3];
    double sum = 0, total = 0;
    for (int64_t key = 0; key <= at[2]; key++) {
        double score = 0;
        for (int64_t i = 0; i < depth; i++) {
            score += AT(in[0], at[0], at[1], at[2], i) * AT(in[1], at[0], at[1], key, i);
        }
        const double weight = exp(score / sqrt((double)depth));
        total += weight;
        sum += weight * AT(in[2], at[0], at[1], key, at[3]);
    }
    return sum / total;
}

static Value *build_gather(Builder *b, Value *const *in) {
    return CALL(b, OP_INDEX_SELECT, in[0], 0, in[1]);
}

static double expect_gather(const Operand *in, const int64_t *at) {
    return AT(in[0], (int64_t)AT(in[1], at[0]), at[1]);
}

static Value *build_scatter(Builder *b, Value *const *in) {
    return CALL(b, OP_SCATTER_ADD, in[0], 0, in[1], in[2]);
}

static double expect_scatter(const Operand *in, const int64_t *at) {
    double sum = AT(in[0], at[0], at[1]);
    for (int64_t i = 0; i < in[1].sizes[0]; i++) {
        sum += (int64_t)AT(in[1], i, at[1]) == at[0] ? AT(in[2], i, at[1]) : 0;
    }
    return sum;
}

static Value *build_scan(Builder *b, Value *const *in) {
    return CALL(b, OP_CUMSUM, in[0], 1);
}

static double expect_scan(const Operand *in, const int64_t *at) {
    double sum = 0;
    for (int64_t i = 0; i <= at[1]; i++) {
        sum += AT(in[0], at[0], i);
    }
    return sum;
}

/* Sorting the positions again gives each element's rank, which is quick to count. */
static Value *build_ranks(Builder *b, Value *const *in) {
    return CALL(b, OP_ARGSORT, CALL(b, OP_ARGSORT, in[0]));
}

static double expect_ranks(const Operand *in, const int64_t *at) {
    const double own = AT(in[0], at[0], at[1]);
    int rank = 0;
    for (int64_t i = 0; i < in[0].sizes[1]; i++) {
        rank += i < at[1] ? AT(in[0], at[0], i) <= own : AT(in[0], at[0], i) < own;
    }
    return rank;
}

/* clang-format off */
#define OF(name) build_##name, expect_##name
#define INPUT(...) {{__VA_ARGS__}, OPERAND_INPUT}
#define WEIGHT(...) {{__VA_ARGS__}, OPERAND_WEIGHT}
#define INDEX(...) {{__VA_ARGS__}, OPERAND_INDEX}

const Example examples[] = {
    {"map", PF_FLOAT32, OF(map), {INPUT(37, 53), INPUT(53)}},
    {"transpose", PF_FLOAT32, OF(transpose), {INPUT(67, 45)}},
    {"reduce along memory", PF_FLOAT32, OF(squares), {INPUT(5, 1031)}},
    {"reduce across memory", PF_FLOAT32, OF(maximum), {INPUT(131, 67)}},
    {"reduce at length", PF_FLOAT32, OF(squares), {INPUT(1, 270001)}},
    {"rows", PF_FLOAT32, OF(log_softmax), {INPUT(19, 131)}},
    {"matmul", PF_FLOAT32, OF(linear), {INPUT(67, 83), WEIGHT(45, 83), WEIGHT(45)}},
    {"matmul", PF_FLOAT16, OF(linear), {INPUT(67, 83), WEIGHT(45, 83), WEIGHT(45)}},
    {"matmul", PF_BFLOAT16, OF(linear), {INPUT(67, 83), WEIGHT(45, 83), WEIGHT(45)}},
    {"batched matmul", PF_FLOAT32, OF(batched), {INPUT(3, 41, 35), INPUT(3, 41, 29)}},
    {"matrix by vector", PF_FLOAT32, OF(linear), {INPUT(1, 523), WEIGHT(77, 523), WEIGHT(77)}},
    {"strided convolution", PF_FLOAT32, OF(convolution),
     {INPUT(2, 5, 13, 11), WEIGHT(19, 5, 3, 2), WEIGHT(19)}},
    {"3x3 convolution", PF_FLOAT32, OF(convolution),
     {INPUT(1, 32, 15, 13), WEIGHT(33, 32, 3, 3), WEIGHT(33)}},
    {"depthwise convolution", PF_FLOAT32, OF(convolution),
     {INPUT(2, 19, 9, 11), WEIGHT(19, 1, 3, 3), WEIGHT(19)}},
    {"causal attention", PF_FLOAT32, OF(attention),
     {INPUT(1, 2, 37, 24), INPUT(1, 2, 37, 24), INPUT(1, 2, 37, 19)}},
    {"causal attention", PF_FLOAT16, OF(attention),
     {INPUT(1, 2, 37, 32), INPUT(1, 2, 37, 32), INPUT(1, 2, 37, 32)}},
    {"gather", PF_FLOAT32, OF(gather), {INPUT(41, 13), INDEX(29)}},
    {"scatter", PF_FLOAT32, OF(scatter), {INPUT(7, 13), INDEX(37, 13), INPUT(37, 13)}},
    {"scan", PF_FLOAT32, OF(scan), {INPUT(3, 531)}},
    {"sort with ties", PF_BFLOAT16, OF(ranks), {INPUT(3, 531)}},
};
/* clang-format on */

const int example_count = COUNT_OF(examples);
