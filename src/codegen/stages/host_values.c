/* An interpreter of terms that works on a few hundred points at a time. */
#include "codegen/stages/host_values.h"

#include "base/half.h"

#include <math.h>
#include <string.h>

enum { CHUNK = 512, MOST_EXPANSIONS = 32 };

typedef struct HostBuffer {
    Stages writers;
    int64_t source_bytes;
    bool needs_device;
} HostBuffer;

struct HostValues {
    Codegen *g;
    Arena *scratch;
    HostBuffer *buffers; /* by id */
    int buffer_count;
    Map contents; /* a Tensor for each temporary that has been computed */
};

static const HostBuffer *host_buffer(const HostValues *host, const Buffer *buffer) {
    static const HostBuffer later = {.needs_device = true};
    return buffer->id < host->buffer_count ? &host->buffers[buffer->id] : &later;
}

int64_t host_source_bytes(const HostValues *host, const Buffer *buffer) {
    if (buffer->host) {
        return (int64_t)tensor_bytes(buffer->host);
    }
    const HostBuffer *known = host_buffer(host, buffer);
    return known->needs_device ? 0 : known->source_bytes;
}

static void note_writer(HostValues *host, Stage *stage) {
    HostBuffer *target = &host->buffers[stage->target->id];
    PUSH(host->g->arena, target->writers, stage);
    target->needs_device |= stage->kind != STAGE_MAP || stage->target->pinned ||
                            !size_is_constant(stage->target->plan.count);
    const Terms terms = target->needs_device ? (Terms){0} : stage_terms(host->g, stage);
    EACH(term, terms) {
        if ((*term)->kind == TERM_LOAD) {
            const Buffer *source = (*term)->buffer;
            const HostBuffer *known = host_buffer(host, source);
            target->needs_device |= !source->host && (known->needs_device || !known->writers.count);
            const int64_t bytes = host_source_bytes(host, source);
            target->source_bytes = bytes > target->source_bytes ? bytes : target->source_bytes;
        }
    }
}

HostValues *host_values_new(Codegen *g) {
    HostValues *host = NEW(g->arena, HostValues);
    *host = (HostValues){g, arena_new(g->arena), NEW_ARRAY(g->arena, HostBuffer, g->buffers.count),
                         g->buffers.count};
    host->contents.arena = host->scratch;
    EACH(stage, g->stages) {
        if ((*stage)->target) {
            note_writer(host, *stage);
        }
    }
    return host;
}

void host_values_clear(HostValues *host) {
    arena_clear(host->scratch);
    host->contents = (Map){.arena = host->scratch};
}

const Term *stored_value(const HostValues *host, const Term *load) {
    const Stages writers =
        load->kind == TERM_LOAD ? host_buffer(host, load->buffer)->writers : (Stages){0};
    const Stage *map = writers.count == 1 ? writers.items[0] : NULL;
    if (!map || map->kind != STAGE_MAP || map->target->pinned ||
        !loops_cover(&map->loops, map->address, map->target)) {
        return NULL;
    }
    Substitution point = {0};
    loops_unflatten(&map->loops, load->size, &point);
    return substitute(map->value, &point);
}

static const Term *expanded(const HostValues *host, const Term *term, int *expansions_left) {
    const Terms parts = term_parts(term);
    EACH(part, parts) {
        const Term *value = *expansions_left > 0 ? stored_value(host, *part) : NULL;
        if (value) {
            --*expansions_left;
            value = term_cast(expanded(host, value, expansions_left), (*part)->buffer->plan.dtype);
            term = term_replace(term, *part, value);
        }
    }
    return term;
}

const Term *host_expanded(const HostValues *host, const Term *term) {
    return expanded(host, term, &(int){MOST_EXPANSIONS});
}

/* Addresses */

typedef struct LinearAddress {
    int64_t start, strides[MAX_LOOPS];
} LinearAddress;

static bool find_linear_address(const Loops *loops, Size size, LinearAddress *address) {
    for (int i = 0; i < loops->count; i++) {
        Size stride;
        if (!size_stride(size, loops->items[i], &stride) || !size_is_constant(stride)) {
            return false;
        }
        address->strides[i] = stride.constant;
        size = size_replace(size, loops->items[i], size_of(0));
    }
    address->start = size.constant;
    return size_is_constant(size);
}

/* At `count` points of the nest, from number `first` on. */
static void list_addresses(const Loops *loops, const LinearAddress *address, int64_t first,
                           int count, int64_t *list) {
    const int last = loops->count - 1;
    for (int done = 0; done < count;) {
        int64_t at = address->start, position = first + done, run = 1;
        for (int i = last; i >= 0; i--) {
            const int64_t extent = loops->items[i]->limit.constant;
            run = i == last ? extent - position % extent : run;
            at += position % extent * address->strides[i];
            position /= extent;
        }
        const int64_t step = last < 0 ? 0 : address->strides[last];
        for (; run && done < count; run--, at += step) {
            list[done++] = at;
        }
    }
}

/* Operations */

typedef struct HostPart {
    const Term *term;
    const struct HostPart *a, *b, *c;
    LinearAddress address;
    const Tensor *memory; /* of a load */
    HostValue values[CHUNK];
} HostPart;

#define EACH_VALUE(member, expression)                                                             \
    do {                                                                                           \
        for (int i = 0; i < count; i++) {                                                          \
            part->values[i].member = (expression);                                                 \
        }                                                                                          \
    } while (0)

static uint32_t word_at(const char *memory, int64_t address, size_t bytes) {
    uint32_t word = 0;
    memcpy(&word, memory + address * (int64_t)bytes, bytes);
    return word;
}

/* A NaN keeps its bits on the way, since they may be packed integers. */
static bool load_values(HostPart *part, const int64_t *at, int count) {
    const DType dtype = part->memory->dtype;
    const char *data = part->memory->data;
    const int64_t bytes = dtype_bytes(dtype);
    switch (dtype) {
    case PF_INT8: EACH_VALUE(integer, (int64_t)((const int8_t *)data)[at[i]]); return true;
    case PF_UINT8: EACH_VALUE(integer, word_at(data, at[i], 1)); return true;
    case PF_UINT16: EACH_VALUE(integer, word_at(data, at[i], 2)); return true;
    case PF_UINT32: EACH_VALUE(integer, word_at(data, at[i], 4)); return true;
    case PF_INT32: EACH_VALUE(integer, (int32_t)word_at(data, at[i], 4)); return true;
    case PF_FLOAT32: EACH_VALUE(single, float_of_bits(word_at(data, at[i], 4))); return true;
    case PF_FLOAT16: EACH_VALUE(single, half_to_float(word_at(data, at[i], 2))); return true;
    case PF_BFLOAT16: EACH_VALUE(single, bfloat_to_float(word_at(data, at[i], 2))); return true;
    case PF_FLOAT64: EACH_VALUE(real, element_real(dtype, data + at[i] * bytes)); return true;
    default: break;
    }
    if (!dtype_is_float(dtype)) {
        EACH_VALUE(integer, element_integer(dtype, data + at[i] * bytes));
        return true;
    }
    bool has_nan = false;
    for (int i = 0; i < count; i++) {
        part->values[i].single = (float)element_real(dtype, data + at[i]);
        has_nan |= isnan(part->values[i].single);
    }
    return !has_nan;
}

static float rounded_to(DType dtype, float real) {
    if (isnan(real)) {
        return real;
    }
    if (dtype == PF_BFLOAT16) {
        return bfloat_to_float(float_to_bfloat(real));
    }
    uint16_t bits = 0;
    element_set_real(dtype, &bits, real);
    return (float)element_real(dtype, &bits);
}

static uint16_t half_keeping_nan(float real) {
    const uint32_t bits = bits_of_float(real);
    const bool was_half = isnan(real) && !(bits & 0x1fff);
    return was_half ? (uint16_t)((bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff))
                    : float_to_half(real);
}

static bool convert_values(HostPart *part, int count) {
    const DType from = part->a->term->dtype, to = part->term->dtype;
    const HostValue *a = part->a->values;
    const pf_op op = part->term->op;
    if (op == PF_OP_HALF_TO_FLOAT) {
        EACH_VALUE(single, half_to_float((uint16_t)a[i].integer));
    } else if (op == PF_OP_FLOAT_TO_HALF) {
        EACH_VALUE(integer, half_keeping_nan(a[i].single));
    } else if (op == PF_OP_BITCAST || (!dtype_is_float(from) && !dtype_is_float(to))) {
        memcpy(part->values, a, (size_t)count * sizeof *a); /* hosts are little-endian */
    } else if (!dtype_is_float(to)) { /* term_cast has brought it into range */
        EACH_VALUE(integer, (int64_t)(from == PF_FLOAT32 ? a[i].single : a[i].real));
    } else if (to == PF_FLOAT32) {
        EACH_VALUE(single, from == PF_FLOAT64 ? (float)a[i].real : (float)a[i].integer);
    } else {
        EACH_VALUE(real, from == PF_FLOAT32 ? a[i].single : (double)a[i].integer);
    }
    return op != PF_OP_CAST || dtype_is_float(from) == dtype_is_float(to) ||
           (from != PF_UINT64 && to != PF_UINT64);
}

#define COMPARISONS(m)                                                                             \
    case PF_OP_MIN: EACH_VALUE(m, a[i].m < b[i].m ? a[i].m : b[i].m); return true;                 \
    case PF_OP_MAX: EACH_VALUE(m, a[i].m > b[i].m ? a[i].m : b[i].m); return true;                 \
    case PF_OP_EQ: EACH_VALUE(integer, a[i].m == b[i].m); return true;                             \
    case PF_OP_NE: EACH_VALUE(integer, a[i].m != b[i].m); return true;                             \
    case PF_OP_LT: EACH_VALUE(integer, a[i].m < b[i].m); return true;                              \
    case PF_OP_LE:                                                                                 \
        EACH_VALUE(integer, a[i].m <= b[i].m);                                                     \
        return true

#define FLOAT_OPERATIONS(name, m, suffix)                                                          \
    static bool name(HostPart *part, const HostValue *a, const HostValue *b, int count) {          \
        switch (part->term->op) {                                                                  \
        case PF_OP_ADD: EACH_VALUE(m, a[i].m + b[i].m); return true;                               \
        case PF_OP_SUB: EACH_VALUE(m, a[i].m - b[i].m); return true;                               \
        case PF_OP_MUL: EACH_VALUE(m, a[i].m *b[i].m); return true;                                \
        case PF_OP_DIV: EACH_VALUE(m, a[i].m / b[i].m); return true;                               \
        case PF_OP_NEG: EACH_VALUE(m, -a[i].m); return true;                                       \
        case PF_OP_FABS: EACH_VALUE(m, fabs##suffix(a[i].m)); return true;                         \
        case PF_OP_RINT:                                                                           \
            EACH_VALUE(m, rint##suffix(a[i].m));                                                   \
            return true;                                                                           \
            COMPARISONS(m);                                                                        \
        default: return false;                                                                     \
        }                                                                                          \
    }

FLOAT_OPERATIONS(compute_singles, single, f)
FLOAT_OPERATIONS(compute_doubles, real, )

static bool compute_integers(HostPart *part, const HostValue *a, const HostValue *b, int count) {
    const pf_op op = part->term->op;
    const bool is_unsigned = part->a->term->dtype == PF_UINT64;
    switch (op) {
    case PF_OP_ADD:
        EACH_VALUE(integer, (int64_t)((uint64_t)a[i].integer + b[i].integer));
        return true;
    case PF_OP_SUB:
        EACH_VALUE(integer, (int64_t)((uint64_t)a[i].integer - b[i].integer));
        return true;
    case PF_OP_MUL:
        EACH_VALUE(integer, (int64_t)((uint64_t)a[i].integer * b[i].integer));
        return true;
    case PF_OP_NEG: EACH_VALUE(integer, (int64_t) - (uint64_t)a[i].integer); return true;
    case PF_OP_AND: EACH_VALUE(integer, a[i].integer & b[i].integer); return true;
    case PF_OP_OR: EACH_VALUE(integer, a[i].integer | b[i].integer); return true;
    case PF_OP_XOR: EACH_VALUE(integer, a[i].integer ^ b[i].integer); return true;
    case PF_OP_NOT: EACH_VALUE(integer, ~a[i].integer); return true;
    case PF_OP_SHL:
        EACH_VALUE(integer, (int64_t)((uint64_t)a[i].integer << b[i].integer));
        return true;
    case PF_OP_SHR:
        EACH_VALUE(integer, is_unsigned ? (int64_t)((uint64_t)a[i].integer >> b[i].integer)
                                        : a[i].integer >> b[i].integer);
        return true;
    default: break;
    }
    switch (is_unsigned ? PF_OP_CONST : op) {
    case PF_OP_DIV: EACH_VALUE(integer, a[i].integer / b[i].integer); return true;
    case PF_OP_REM:
        EACH_VALUE(integer, a[i].integer % b[i].integer);
        return true;
        COMPARISONS(integer);
    default: return false;
    }
}

static void wrap_around(HostPart *part, int count) {
    const DType dtype = part->term->dtype;
    const uint64_t sign = dtype_is_signed(dtype) ? (uint64_t)dtype_greatest(dtype) + 1 : 0;
    const uint64_t mask = (uint64_t)dtype_greatest(dtype) | sign;
    EACH_VALUE(integer, (int64_t)((((uint64_t)part->values[i].integer & mask) ^ sign) - sign));
}

static bool compute_operation(HostPart *part, int count) {
    const pf_op op = part->term->op;
    const DType from = part->a->term->dtype;
    const HostValue *a = part->a->values, *b = part->b ? part->b->values : a;
    if (op == PF_OP_SELECT) {
        for (int i = 0; i < count; i++) {
            part->values[i] = a[i].integer ? b[i] : part->c->values[i];
        }
        return true;
    }
    const bool converts = op >= PF_OP_CAST && op <= PF_OP_FLOAT_TO_HALF;
    const bool done = converts             ? convert_values(part, count)
                      : from == PF_FLOAT32 ? compute_singles(part, a, b, count)
                      : from == PF_FLOAT64 ? compute_doubles(part, a, b, count)
                                           : compute_integers(part, a, b, count);
    if (done && !dtype_is_float(part->term->dtype)) {
        wrap_around(part, count);
    }
    return done;
}

static bool compute_part(HostPart *part, const Loops *loops, int64_t first, int count) {
    const Term *term = part->term;
    int64_t addresses[CHUNK];
    switch (term->kind) {
    case TERM_CONSTANT:
        if (term->dtype == PF_FLOAT32) {
            EACH_VALUE(single, (float)term->real);
        } else {
            EACH_VALUE(integer, term->integer);
        }
        return true;
    case TERM_SIZE:
        list_addresses(loops, &part->address, first, count, addresses);
        EACH_VALUE(integer, addresses[i]);
        return true;
    case TERM_LOAD:
        list_addresses(loops, &part->address, first, count, addresses);
        return load_values(part, addresses, count);
    case TERM_ROUND:
        EACH_VALUE(single, rounded_to((DType)term->integer, part->a->values[i].single));
        return true;
    default: return term->kind == TERM_OP && compute_operation(part, count);
    }
}

/* Stages */

static bool store_values(void *data, const int64_t *at, const HostValue *values, int count) {
    const Tensor *memory = data;
    const int64_t bytes = dtype_bytes(memory->dtype);
    const bool is_narrow = dtype_is_narrow(memory->dtype);
    for (int i = 0; i < count; i++) {
        char *place = (char *)memory->data + at[i] * bytes;
        if (!is_narrow) {
            memcpy(place, &values[i], (size_t)bytes);
        } else if (isnan(values[i].single)) {
            return false;
        } else {
            element_set_real(memory->dtype, place, values[i].single);
        }
    }
    return true;
}

static bool lies_in(Size address, const Buffer *buffer) {
    const Range reach = size_range(address);
    return reach.min >= 0 && reach.max < buffer->plan.count.constant;
}

static const Tensor *contents_of(HostValues *host, const Buffer *buffer) {
    const Tensor *known = map_get(&host->contents, &buffer->id, sizeof buffer->id);
    if (buffer->host || known) {
        return buffer->host ? buffer->host : known;
    }
    const HostBuffer *facts = host_buffer(host, buffer);
    if (facts->needs_device || !facts->writers.count) {
        return NULL;
    }
    Tensor *memory = NEW(host->scratch, Tensor);
    *memory = tensor_new(host->scratch, buffer->plan.dtype, 1, &buffer->plan.count.constant);
    *map_slot(&host->contents, &buffer->id, sizeof buffer->id) = memory;
    EACH(writer, facts->writers) {
        if (!lies_in((*writer)->address, buffer) ||
            !host_evaluate(host, **writer, store_values, memory)) {
            *map_slot(&host->contents, &buffer->id, sizeof buffer->id) = NULL;
            return NULL;
        }
    }
    return memory;
}

static const HostPart *part_for(const HostPart *parts, const Term *term) {
    while (term && parts->term != term) {
        parts++;
    }
    return term ? parts : NULL;
}

static bool prepare_part(HostValues *host, const Loops *loops, HostPart *parts, HostPart *part) {
    const Term *term = part->term;
    part->a = part_for(parts, term->a);
    part->b = part_for(parts, term->b);
    part->c = part_for(parts, term->c);
    if (term->kind == TERM_GUARD || term->kind == TERM_BIND || dtype_is_complex(term->dtype) ||
        !find_linear_address(loops, term->size, &part->address)) {
        return false;
    }
    part->memory = term->kind == TERM_LOAD ? contents_of(host, term->buffer) : NULL;
    return term->kind != TERM_LOAD || (part->memory && lies_in(term->size, term->buffer));
}

bool host_evaluate(HostValues *host, Stage map, HostSink *sink, void *data) {
    stage_tidy_loops(host->g, &map);
    const Terms terms = term_parts(map.value);
    HostPart *parts = NEW_ARRAY(host->scratch, HostPart, terms.count);
    const Size total = loops_total(&map.loops);
    LinearAddress address;
    bool works = size_is_constant(total) && find_linear_address(&map.loops, map.address, &address);
    for (int p = 0; works && p < terms.count; p++) {
        parts[p].term = terms.items[p];
        works = prepare_part(host, &map.loops, parts, &parts[p]);
    }
    for (int64_t first = 0; works && first < total.constant; first += CHUNK) {
        const int count = total.constant - first < CHUNK ? (int)(total.constant - first) : CHUNK;
        for (int p = 0; works && p < terms.count; p++) {
            works = compute_part(&parts[p], &map.loops, first, count);
        }
        int64_t addresses[CHUNK];
        list_addresses(&map.loops, &address, first, count, addresses);
        works = works && sink(data, addresses, parts[terms.count - 1].values, count);
    }
    for (int p = 0; p < terms.count; p++) {
        if (parts[p].memory) {
            tensor_release_pages(parts[p].memory);
        }
    }
    return works;
}
