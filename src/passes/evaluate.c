#include "passes/evaluate.h"

#include "base/parallel.h"
#include "ops/geometry.h"

#include <math.h>
#include <string.h>

enum { CHUNK = 512 };

/* Views */

static void *element_at(const Tensor *tensor, int64_t offset) {
    return (char *)tensor->data + offset * dtype_bytes(tensor->dtype);
}

static Tensor narrowed(Tensor tensor, int dim, int64_t start, int64_t length) {
    if (length && tensor_count(&tensor)) {
        tensor.data = element_at(&tensor, start * tensor.strides[dim]);
    }
    tensor.sizes[dim] = length;
    return tensor;
}

static Tensor dense_like(const Value *value, void *data) {
    int64_t sizes[MAX_RANK];
    for (int d = 0; d < value->shape.rank; d++) {
        sizes[d] = value->shape.dims[d].constant;
    }
    return tensor_dense(value->dtype, value->shape.rank, sizes, data);
}

static Tensor broadcast(const Tensor *tensor, const Tensor *like) {
    Tensor result = *like;
    result.dtype = tensor->dtype;
    result.data = tensor->data;
    result.mapped = tensor->mapped;
    for (int d = 0; d < like->rank; d++) {
        const int from = d - (like->rank - tensor->rank);
        result.strides[d] = from < 0 || tensor->sizes[from] == 1 ? 0 : tensor->strides[from];
    }
    return result;
}

/* Gives `view` the strides that read `tensor` in row-major order, if there are such. */
static bool restride(const Tensor *tensor, Tensor *view) {
    int from = tensor->rank;
    int64_t left = 1, stride = 0; /* of the run of evenly spaced elements being handed out */
    for (int d = view->rank - 1; d >= 0; d--) {
        while (left % view->sizes[d]) {
            if (--from < 0 ||
                (left > 1 && tensor->sizes[from] > 1 && tensor->strides[from] != left * stride)) {
                return false;
            }
            stride = left > 1 ? stride : tensor->strides[from];
            left *= tensor->sizes[from];
        }
        view->strides[d] = stride;
        stride *= view->sizes[d];
        left /= view->sizes[d];
    }
    return true;
}

static Tensor reshaped(Arena *arena, const Tensor *tensor, const Value *result) {
    Tensor view = dense_like(result, tensor->data);
    view.mapped = tensor->mapped;
    if (!tensor_count(tensor) || restride(tensor, &view)) {
        return view;
    }
    return dense_like(result, tensor_densify(arena, tensor).data);
}

static Tensor permuted(const Tensor *tensor, Ints order) {
    Tensor result = *tensor;
    for (int d = 0; d < order.count; d++) {
        const int from = wrap_dim(order.items[d].constant, order.count);
        result.sizes[d] = tensor->sizes[from];
        result.strides[d] = tensor->strides[from];
    }
    return result;
}

static Tensor sliced(const Tensor *tensor, const Node *node) {
    const SliceRange range = slice_range(node);
    Tensor result = narrowed(*tensor, range.dim, range.start.constant, range.length.constant);
    result.strides[range.dim] *= range.length.constant > 1 ? range.step.constant : 1;
    return result;
}

static Tensor number_tensor(Arena *arena, const Arg *number, DType dtype) {
    const Tensor tensor = tensor_new(arena, dtype, 0, NULL);
    if (number->kind == ARG_FLOAT) {
        element_set_real(dtype, tensor.data, number->real);
    } else {
        element_set_integer(dtype, tensor.data, number->size.constant);
    }
    return tensor;
}

bool is_free_to_evaluate(const Node *node) {
    const OpId id = node->op->id;
    return id == OP_VIEW || id == OP_PERMUTE || id == OP_SLICE || id == OP_EXPAND ||
           id == OP_CLONE || id == OP_FULL;
}

Tensor evaluate_free(Arena *arena, const Node *node, const Tensor *self) {
    const Value *result = node->results.items[0];
    const Tensor like = dense_like(result, NULL);
    if (!self) {
        const Tensor number = number_tensor(arena, get_arg(node, "fill_value"), result->dtype);
        return broadcast(&number, &like);
    }
    switch (node->op->id) {
    case OP_VIEW: return reshaped(arena, self, result);
    case OP_PERMUTE: return permuted(self, get_ints(node, "dims"));
    case OP_SLICE: return sliced(self, node);
    case OP_EXPAND: return broadcast(self, &like);
    default: return *self;
    }
}

/* Arithmetic. It is done in double and rounded once, which for the four basic operations and the
 * square root gives exactly what float32 would. */

static double (*function_of(OpId id))(double) {
    switch (id) {
    case OP_SQRT: return sqrt;
    case OP_EXP: return exp;
    case OP_LOG: return log;
    case OP_LOG1P: return log1p;
    case OP_SIN: return sin;
    case OP_COS: return cos;
    case OP_TANH: return tanh;
    case OP_ABS: return fabs;
    default: return NULL;
    }
}

static bool is_arithmetic(const Node *node) {
    switch (node->op->id) {
    case OP_ADD:
    case OP_SUB: return get_float(node, "alpha") == 1;
    case OP_NEG:
    case OP_MUL:
    case OP_DIV: return true;
    default: return function_of(node->op->id) != NULL;
    }
}

static void combine(OpId id, double *restrict x, const double *restrict y, int count) {
#define FOR_ALL(expression)                                                                        \
    for (int i = 0; i < count; i++) {                                                              \
        x[i] = (expression);                                                                       \
    }
    double (*function)(double) = function_of(id);
    switch (id) {
    case OP_ADD: FOR_ALL(x[i] + y[i]) break;
    case OP_SUB: FOR_ALL(x[i] - y[i]) break;
    case OP_MUL: FOR_ALL(x[i] * y[i]) break;
    case OP_DIV: FOR_ALL(x[i] / y[i]) break;
    case OP_NEG: FOR_ALL(-x[i]) break;
    default: FOR_ALL(function(x[i])) break;
    }
#undef FOR_ALL
}

/* Reads a strided tensor in row-major order. */
typedef struct ElementReader {
    Tensor tensor; /* with as few dimensions as its strides allow */
    int64_t index[MAX_RANK], offset;
} ElementReader;

static ElementReader reader_of(const Tensor *tensor) {
    ElementReader reader = {.tensor = {tensor->dtype, 1, {1}, {0}, tensor->data}};
    Tensor *t = &reader.tensor;
    for (int d = 0; d < tensor->rank; d++) {
        if (tensor->sizes[d] == 1) {
            continue;
        }
        const int last = t->rank - 1;
        if (t->sizes[last] == 1 || t->strides[last] == tensor->sizes[d] * tensor->strides[d]) {
            t->sizes[last] *= tensor->sizes[d];
        } else {
            t->sizes[t->rank++] = tensor->sizes[d];
        }
        t->strides[t->rank - 1] = tensor->strides[d];
    }
    return reader;
}

/* Of a reader that has read nothing yet. */
static void skip_to(ElementReader *reader, int64_t position) {
    const Tensor *t = &reader->tensor;
    for (int d = t->rank - 1; d >= 0; position /= t->sizes[d--]) {
        reader->index[d] = position % t->sizes[d];
        reader->offset += reader->index[d] * t->strides[d];
    }
}

static inline void read_floats(const char *restrict from, int64_t step, double *to, int count) {
    for (int i = 0; i < count; i++) {
        float element = 0;
        memcpy(&element, from + i * step, sizeof element);
        to[i] = element;
    }
}

static void read_row(const Tensor *tensor, int64_t offset, double *to, int count) {
    const char *from = element_at(tensor, offset);
    const int64_t step = tensor->strides[tensor->rank - 1] * dtype_bytes(tensor->dtype);
    if (!step) {
        const double element = element_real(tensor->dtype, from);
        for (int i = 0; i < count; i++) {
            to[i] = element;
        }
    } else if (tensor->dtype == PF_FLOAT32 && step == sizeof(float)) {
        read_floats(from, sizeof(float), to, count);
    } else if (tensor->dtype == PF_FLOAT32) {
        read_floats(from, step, to, count);
    } else {
        for (int i = 0; i < count; i++, from += step) {
            to[i] = element_real(tensor->dtype, from);
        }
    }
}

static void read_next(ElementReader *reader, double *to, int count) {
    const Tensor *t = &reader->tensor;
    while (count) {
        int d = t->rank - 1;
        const int64_t left = t->sizes[d] - reader->index[d];
        const int taken = left < count ? (int)left : count;
        read_row(t, reader->offset, to, taken);
        to += taken;
        count -= taken;
        reader->index[d] += taken;
        reader->offset += taken * t->strides[d];
        for (; d > 0 && reader->index[d] == t->sizes[d]; d--) {
            reader->offset += t->strides[d - 1] - t->sizes[d] * t->strides[d];
            reader->index[d] = 0;
            reader->index[d - 1]++;
        }
    }
}

static void store(const Tensor *result, int64_t start, const double *from, int count) {
    if (result->dtype == PF_FLOAT32) {
        for (int i = 0; i < count; i++) {
            ((float *)result->data)[start + i] = (float)from[i];
        }
        return;
    }
    for (int i = 0; i < count; i++) {
        element_set_real(result->dtype, element_at(result, start + i), from[i]);
    }
}

typedef struct Computation {
    Arena *scratch;
    const Node *node;
    const Tensor *result;
    OperandData *operand;
    void *data;
} Computation;

static Tensor operand_in(const Computation *c, const Arg *arg, DType dtype) {
    if (arg->kind != ARG_VALUE) {
        return number_tensor(c->scratch, arg, dtype);
    }
    const Tensor tensor = c->operand(c->data, arg->value);
    if (tensor.dtype == dtype) {
        return tensor;
    }
    const Tensor converted = tensor_new(c->scratch, dtype, tensor.rank, tensor.sizes);
    tensor_copy(&converted, &tensor);
    return converted;
}

static int chunk_from(int64_t start, int64_t total) {
    return total - start < CHUNK ? (int)(total - start) : CHUNK;
}

typedef struct Arithmetic {
    OpId id;
    const Tensor *result;
    int operand_count, parts;
    ElementReader readers[2];
} Arithmetic;

static void compute_part(void *whole, int part) {
    Arithmetic a = *(const Arithmetic *)whole;
    const int64_t total = tensor_count(a.result);
    const int64_t first = total * part / a.parts, end = total * (part + 1) / a.parts;
    for (int k = 0; k < a.operand_count; k++) {
        skip_to(&a.readers[k], first);
    }
    double chunks[2][CHUNK] = {{0}};
    for (int64_t start = first; start < end; start += CHUNK) {
        const int count = chunk_from(start, end);
        for (int k = 0; k < a.operand_count; k++) {
            read_next(&a.readers[k], chunks[k], count);
        }
        combine(a.id, chunks[0], chunks[1], count);
        store(a.result, start, chunks[0], count);
    }
}

static void compute_arithmetic(const Computation *c) {
    Arithmetic a = {c->node->op->id, c->result, c->node->arg_count > 1 ? 2 : 1,
                    parallel_parts((int64_t)tensor_bytes(c->result), LEAST_BYTES_FOR_A_THREAD)};
    for (int k = 0; k < a.operand_count; k++) {
        const Tensor operand = operand_in(c, &c->node->args[k], c->result->dtype);
        const Tensor whole = broadcast(&operand, c->result);
        a.readers[k] = reader_of(&whole);
    }
    parallel_run(a.parts, compute_part, &a);
}

static void compute_sum(const Computation *c) {
    const Tensor self = operand_in(c, &c->node->args[0], c->result->dtype);
    const unsigned summed = get_dim_set(c->node, "dim", self.rank);
    Shape order = {0};
    for (unsigned last = 0; last < 2; last++) {
        for (int d = 0; d < self.rank; d++) {
            if ((summed >> d & 1) == last) {
                shape_push(&order, size_of(d));
            }
        }
    }
    const Tensor rows = permuted(&self, (Ints){order.dims, order.rank});
    ElementReader reader = reader_of(&rows);
    const int64_t total = tensor_count(c->result), length = tensor_count(&self) / total;
    for (int64_t row = 0; row < total; row++) {
        double sum = 0, chunk[CHUNK];
        for (int64_t start = 0; start < length; start += CHUNK) {
            const int count = chunk_from(start, length);
            read_next(&reader, chunk, count);
            for (int i = 0; i < count; i++) {
                sum += chunk[i];
            }
        }
        store(c->result, row, &sum, 1);
    }
}

/* Copies */

static void compute_cat(const Computation *c) {
    const int dim = get_dim(c->node, "dim", c->result->rank);
    int64_t start = 0;
    EACH(item, c->node->args[0].list) {
        const Tensor part = c->operand(c->data, item->value);
        if (tensor_count(&part)) {
            const Tensor place = narrowed(*c->result, dim, start, part.sizes[dim]);
            tensor_copy(&place, &part);
            start += part.sizes[dim];
        }
    }
}

static void compute_pad(const Computation *c) {
    const Tensor number = number_tensor(c->scratch, get_arg(c->node, "value"), c->result->dtype);
    const Tensor filler = broadcast(&number, c->result);
    tensor_copy(c->result, &filler);
    const Tensor self = c->operand(c->data, get_self(c->node));
    const Ints pad = get_ints(c->node, "pad");
    Tensor place = *c->result;
    for (int i = 0; i < pad.count; i += 2) {
        const int dim = self.rank - 1 - i / 2;
        place = narrowed(place, dim, pad.items[i].constant, self.sizes[dim]);
    }
    tensor_copy(&place, &self);
}

static void compute_copy(const Computation *c) {
    Tensor self = c->operand(c->data, get_self(c->node));
    const bool flips = c->node->op->id == OP_FLIP && get_ints(c->node, "dims").count;
    const unsigned flipped = flips ? get_dim_set(c->node, "dims", self.rank) : 0;
    for (int d = 0; d < self.rank; d++) {
        if (flipped >> d & 1) {
            self.data = element_at(&self, (self.sizes[d] - 1) * self.strides[d]);
            self.strides[d] = -self.strides[d];
        }
    }
    tensor_copy(c->result, &self);
}

static bool only_grows(Ints pad) {
    EACH(amount, pad) {
        if (amount->constant < 0) {
            return false;
        }
    }
    return true;
}

bool can_compute(const Node *node) {
    const Value *result = node->results.items[0];
    const bool is_full_float = result->dtype == PF_FLOAT32 || result->dtype == PF_FLOAT64;
    switch (node->op->id) {
    case OP_CAT:
    case OP_FLIP: return true;
    case OP_TO_COPY: return arg_is_tensor(&node->args[0]);
    case OP_CONSTANT_PAD: return only_grows(get_ints(node, "pad"));
    /* Sums of bytes are exact in double. Quantised products take them of their weights. */
    case OP_SUM:
        return is_full_float ||
               (result->dtype == PF_INT64 && dtype_bytes(get_self(node)->dtype) == 1 &&
                !dtype_is_float(get_self(node)->dtype));
    default: return is_full_float && is_arithmetic(node);
    }
}

void compute(Arena *scratch, const Node *node, const Tensor *result, OperandData *operand,
             void *data) {
    const Computation c = {scratch, node, result, operand, data};
    if (!tensor_count(result)) {
        return;
    }
    switch (node->op->id) {
    case OP_CAT: compute_cat(&c); break;
    case OP_CONSTANT_PAD: compute_pad(&c); break;
    case OP_FLIP:
    case OP_TO_COPY: compute_copy(&c); break;
    case OP_SUM: compute_sum(&c); break;
    default: compute_arithmetic(&c); break;
    }
}
