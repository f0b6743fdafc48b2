#include "frontend/pickle.h"

#include "base/text.h"
#include "frontend/cursor.h"
#include "frontend/damage.h"
#include "frontend/zip.h"

#include <string.h>

enum { MAX_PICKLE_BYTES = 64 << 20, MAX_STRING_BYTES = 4096 };

typedef enum Opcode {
    MARK = '(',
    EMPTY_TUPLE = ')',
    STOP = '.',
    BINFLOAT = 'G',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    BINPERSID = 'Q',
    REDUCE = 'R',
    BINUNICODE = 'X',
    EMPTY_LIST = ']',
    APPEND = 'a',
    BUILD = 'b',
    GLOBAL = 'c',
    APPENDS = 'e',
    BINGET = 'h',
    LONG_BINGET = 'j',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    NEWOBJ,
    TUPLE1 = 0x85,
    TUPLE2,
    TUPLE3,
    NEWTRUE,
    NEWFALSE,
    LONG1,
    SHORT_BINUNICODE = 0x8c,
    EMPTY_SET = 0x8f,
    ADDITEMS,
    STACK_GLOBAL = 0x93,
    MEMOIZE,
    FRAME
} Opcode;

typedef enum Constructor {
    MAKE_DICT,
    MAKE_FIRST_ARGUMENT,
    MAKE_TENSOR,
    MAKE_TENSOR_OF_DTYPE,
    MAKE_WITH_ATTRIBUTES,
    MAKE_META_TENSOR,
    MAKE_SUBCLASS,
    TENSOR_CLASS
} Constructor;

static const struct {
    const char *name;
    Constructor constructor;
} allowed[] = {
    {"collections.OrderedDict", MAKE_DICT},
    {"__builtin__.set", MAKE_FIRST_ARGUMENT},
    {"builtins.set", MAKE_FIRST_ARGUMENT},
    {"torch.Size", MAKE_FIRST_ARGUMENT},
    {"torch.Tensor", TENSOR_CLASS},
    {"torch._utils._rebuild_parameter", MAKE_FIRST_ARGUMENT},
    {"torch._utils._rebuild_parameter_with_state", MAKE_FIRST_ARGUMENT},
    {"torch._utils._rebuild_tensor_v2", MAKE_TENSOR},
    {"torch._utils._rebuild_tensor_v3", MAKE_TENSOR_OF_DTYPE},
    {"torch._tensor._rebuild_from_type_v2", MAKE_WITH_ATTRIBUTES},
    {"torch._utils._rebuild_wrapper_subclass", MAKE_SUBCLASS},
    {"torch._utils._rebuild_meta_tensor_no_storage", MAKE_META_TENSOR},
    {"torch._export.serde.serialize._reconstruct_fake_tensor", MAKE_META_TENSOR},
};

typedef struct Machine {
    Arena *arena;
    const Zip *zip;
    const char *storage_folder;
    Cursor code;
    VEC(Pickle *) stack;
    VEC(int) marks;
    Map memo;
    bool has_subclass;
} Machine;

void fail_on_meta_device(void) {
    fail(PF_BAD_INPUT, "it has no data, because it was on the meta device or a fake tensor; "
                       "load the real weights into the model, then export it again");
}

static _Noreturn void fail_malformed(void) {
    fail_damaged("a pickle is malformed");
}

static Pickle *make(Machine *m, Pickle object) {
    return arena_copy(m->arena, &object, 1, sizeof object);
}

static Pickle *make_dict(Machine *m) {
    return make(m, (Pickle){PICKLE_DICT, .dict = {.arena = m->arena}});
}

static void push(Machine *m, Pickle *object) {
    PUSH(m->arena, m->stack, object);
}

static Pickle *of_kind(Pickle *object, PickleKind kind) {
    if (object->kind != kind) {
        fail_malformed();
    }
    return object;
}

static Pickle *top(const Machine *m) {
    if (!m->stack.count) {
        fail_malformed();
    }
    return m->stack.items[m->stack.count - 1];
}

static Pickle *pop(Machine *m) {
    Pickle *object = top(m);
    m->stack.count--;
    return object;
}

/* They stay where they are until the next push. */
static Pickle **pop_many(Machine *m, int count) {
    if (count < 0 || count > m->stack.count) {
        fail_malformed();
    }
    m->stack.count -= count;
    return count ? m->stack.items + m->stack.count : NULL;
}

static int count_since_mark(Machine *m) {
    if (!m->marks.count) {
        fail_malformed();
    }
    return m->stack.count - m->marks.items[--m->marks.count];
}

static void extend(Machine *m, Pickle *sequence, Pickle **items, int count) {
    for (int i = 0; i < count; i++) {
        PUSH(m->arena, sequence->sequence, items[i]);
    }
}

static void push_sequence(Machine *m, int count) {
    Pickle *sequence = make(m, (Pickle){PICKLE_SEQUENCE, .sequence = {0}});
    extend(m, sequence, pop_many(m, count), count);
    push(m, sequence);
}

static void append_items(Machine *m, int count) {
    Pickle **items = pop_many(m, count);
    extend(m, of_kind(top(m), PICKLE_SEQUENCE), items, count);
}

/* Ends in the bytes 0 and 1, so that it cannot equal a string's key. */
typedef struct IntegerKey {
    uint8_t bytes[sizeof(int64_t) + 2];
} IntegerKey;

static IntegerKey integer_key(int64_t integer) {
    IntegerKey key = {.bytes[sizeof key - 1] = 1};
    memcpy(key.bytes, &integer, sizeof integer);
    return key;
}

static void set_items(Machine *m, int count) {
    Pickle **items = pop_many(m, count);
    Map *dict = &of_kind(top(m), PICKLE_DICT)->dict;
    for (int i = 0; i + 1 < count; i += 2) {
        if (items[i]->kind == PICKLE_STRING) {
            map_put_name(dict, items[i]->string, items[i + 1]);
        } else if (items[i]->kind == PICKLE_INT) {
            IntegerKey key = integer_key(items[i]->integer);
            *map_slot(dict, &key, sizeof key) = items[i + 1];
        }
    }
}

const Pickle *pickle_item(const Pickle *container, Subscript subscript) {
    if (container && container->kind == PICKLE_DICT) {
        IntegerKey key = integer_key(subscript.index);
        return subscript.name ? map_get_name(&container->dict, subscript.name)
                              : map_get(&container->dict, &key, sizeof key);
    }
    if (!container || container->kind != PICKLE_SEQUENCE || subscript.name || subscript.index < 0 ||
        subscript.index >= container->sequence.count) {
        return NULL;
    }
    return container->sequence.items[subscript.index];
}

static Pickle *item(Pickle *sequence, int index) {
    if (index >= of_kind(sequence, PICKLE_SEQUENCE)->sequence.count) {
        fail_malformed();
    }
    return sequence->sequence.items[index];
}

static void push_integer(Machine *m, int64_t integer) {
    push(m, make(m, (Pickle){PICKLE_INT, .integer = integer}));
}

static void push_signed(Machine *m, uint64_t bytes) {
    if (bytes > 8) {
        cursor_take(&m->code, bytes);
        push(m, make(m, (Pickle){PICKLE_OTHER}));
        return;
    }
    uint64_t sign = bytes ? UINT64_C(1) << (8 * bytes - 1) : 0;
    push_integer(m, (int64_t)((cursor_number(&m->code, (int)bytes) ^ sign) - sign));
}

/* Only names and keys matter. A long one could be hashed millions of times. */
static void push_text(Machine *m, Bytes text) {
    push(m, make(m, text.size > MAX_STRING_BYTES
                        ? (Pickle){PICKLE_OTHER}
                        : (Pickle){PICKLE_STRING, .string = bytes_string(m->arena, text)}));
}

static void push_string(Machine *m, int length_bytes) {
    Bytes bytes = cursor_take(&m->code, cursor_number(&m->code, length_bytes));
    push_text(m, bytes);
}

static void push_line(Machine *m) {
    const uint8_t *end = memchr(m->code.rest.data, '\n', m->code.rest.size);
    if (!end) {
        fail_malformed();
    }
    Bytes line = cursor_take(&m->code, (uint64_t)(end - m->code.rest.data));
    cursor_take(&m->code, 1);
    push_text(m, line);
}

static Pickle *find_global(Machine *m) {
    const char *name = of_kind(pop(m), PICKLE_STRING)->string;
    const char *module = of_kind(pop(m), PICKLE_STRING)->string;
    const char *full = string_printf(m->arena, "%.100s.%.100s", module, name);
    for (int i = 0; i < COUNT_OF(allowed); i++) {
        if (string_equal(full, allowed[i].name)) {
            m->has_subclass |= allowed[i].constructor == MAKE_SUBCLASS;
            return make(m, (Pickle){PICKLE_CONSTRUCTOR, .constructor = allowed[i].constructor});
        }
    }
    if (string_equal(full, "torch.storage.UntypedStorage")) {
        return make(m, (Pickle){PICKLE_DTYPE, .dtype = PF_UINT8});
    }
    for (DType dtype = PF_BOOL; string_equal(module, "torch") && dtype <= LAST_DTYPE; dtype++) {
        if (string_equal(name, dtype_name(dtype)) ||
            string_equal(name, dtype_names[dtype].storage)) {
            return make(m, (Pickle){PICKLE_DTYPE, .dtype = dtype});
        }
    }
    if (m->has_subclass) {
        return make(m, (Pickle){PICKLE_OPAQUE});
    }
    fail(PF_UNSUPPORTED,
         "a pickle asks for %s, which is not on the list of what Portfire reads; "
         "use only plain dense tensors of real dtypes, in tuples, lists and dicts",
         full);
}

/* The id is ("storage", class, key, device, count). */
static Pickle *load_storage(Machine *m, Pickle *id) {
    const char *key = of_kind(item(id, 2), PICKLE_STRING)->string;
    ZipMember *member = zip_get(m->zip, m->storage_folder, key);
    StoredTensor *stored = NEW(m->arena, StoredTensor);
    stored->storage = zip_read_unchecked(m->zip, member);
    stored->tensor.dtype = of_kind(item(id, 1), PICKLE_DTYPE)->dtype;
    stored->tensor.mapped = zip_is_mapped(m->zip, member);
    return make(m, (Pickle){PICKLE_STORAGE, .stored = stored});
}

/* The arguments are (storage, offset, sizes, strides, requires_grad, hooks[, dtype][, flags]). */
static Pickle *make_tensor(Machine *m, Pickle *arguments, bool has_dtype) {
    const StoredTensor *storage = of_kind(item(arguments, 0), PICKLE_STORAGE)->stored;
    Tensor tensor = storage->tensor;
    if (has_dtype) {
        tensor.dtype = of_kind(item(arguments, 6), PICKLE_DTYPE)->dtype;
    }
    const Pickle *flags = pickle_item(arguments, (Subscript){.index = 6 + has_dtype});
    if (pickle_item(flags, (Subscript){"neg"})) {
        fail(PF_UNSUPPORTED, "a tensor is a lazily negated view; call resolve_neg() on it first");
    }
    Pickle *sizes = of_kind(item(arguments, 2), PICKLE_SEQUENCE);
    tensor.rank = checked_rank(sizes->sequence.count);
    for (int d = 0; d < tensor.rank; d++) {
        tensor.sizes[d] = of_kind(item(sizes, d), PICKLE_INT)->integer;
        tensor.strides[d] = of_kind(item(item(arguments, 3), d), PICKLE_INT)->integer;
    }
    StoredTensor *stored = NEW(m->arena, StoredTensor);
    *stored =
        stored_tensor(tensor, storage->storage, of_kind(item(arguments, 1), PICKLE_INT)->integer);
    return make(m, (Pickle){PICKLE_TENSOR, .stored = stored});
}

static Pickle *construct(Machine *m) {
    Pickle *arguments = pop(m);
    Pickle *callee = pop(m);
    if (callee->kind == PICKLE_OPAQUE) {
        return callee;
    }
    Constructor constructor = of_kind(callee, PICKLE_CONSTRUCTOR)->constructor;
    if (constructor == MAKE_WITH_ATTRIBUTES) { /* (constructor, class, arguments, attributes) */
        constructor = of_kind(item(arguments, 0), PICKLE_CONSTRUCTOR)->constructor;
        if (constructor == MAKE_SUBCLASS) {
            const Pickle *state = item(arguments, 3); /* a pair if the class has __slots__ */
            const Pickle *first = pickle_item(state, (Subscript){.index = 0});
            return make(m, (Pickle){PICKLE_SUBCLASS, .attributes = first ? first : state});
        }
        arguments = item(arguments, 2);
    }
    switch (constructor) {
    case MAKE_DICT: return make_dict(m);
    case MAKE_FIRST_ARGUMENT: return item(arguments, 0);
    case MAKE_TENSOR: return make_tensor(m, arguments, false);
    case MAKE_TENSOR_OF_DTYPE: return make_tensor(m, arguments, true);
    case MAKE_META_TENSOR: fail_on_meta_device();
    default: fail_malformed();
    }
}

static void remember(Machine *m, uint64_t index) {
    *map_slot(&m->memo, &index, sizeof index) = top(m);
}

static void recall(Machine *m, uint64_t index) {
    Pickle *object = map_get(&m->memo, &index, sizeof index);
    if (!object) {
        fail_malformed();
    }
    push(m, object);
}

static void step(Machine *m, Opcode opcode) {
    Cursor *code = &m->code;
    switch (opcode) {
    case PROTO: cursor_take(code, 1); break;
    case FRAME: cursor_take(code, 8); break;
    case MARK: PUSH(m->arena, m->marks, m->stack.count); break;
    case BINFLOAT: cursor_take(code, 8); /* fall through */
    case NONE: push(m, make(m, (Pickle){PICKLE_OTHER})); break;
    case NEWTRUE:
    case NEWFALSE: push_integer(m, opcode == NEWTRUE); break;
    case BININT1: push_integer(m, (int64_t)cursor_number(code, 1)); break;
    case BININT2: push_integer(m, (int64_t)cursor_number(code, 2)); break;
    case BININT: push_signed(m, 4); break;
    case LONG1: push_signed(m, cursor_number(code, 1)); break;
    case SHORT_BINUNICODE: push_string(m, 1); break;
    case BINUNICODE: push_string(m, 4); break;
    case EMPTY_TUPLE:
    case EMPTY_LIST:
    case EMPTY_SET: push_sequence(m, 0); break;
    case TUPLE1:
    case TUPLE2:
    case TUPLE3: push_sequence(m, (int)opcode - TUPLE1 + 1); break;
    case TUPLE: push_sequence(m, count_since_mark(m)); break;
    case APPEND: append_items(m, 1); break;
    case APPENDS:
    case ADDITEMS: append_items(m, count_since_mark(m)); break;
    case EMPTY_DICT: push(m, make_dict(m)); break;
    case SETITEM: set_items(m, 2); break;
    case SETITEMS: set_items(m, count_since_mark(m)); break;
    case BINPUT: remember(m, cursor_number(code, 1)); break;
    case LONG_BINPUT: remember(m, cursor_number(code, 4)); break;
    case MEMOIZE: remember(m, m->memo.count); break;
    case BINGET: recall(m, cursor_number(code, 1)); break;
    case LONG_BINGET: recall(m, cursor_number(code, 4)); break;
    case GLOBAL:
        push_line(m);
        push_line(m);
        /* fall through */
    case STACK_GLOBAL: push(m, find_global(m)); break;
    case BINPERSID: push(m, load_storage(m, pop(m))); break;
    case REDUCE: push(m, construct(m)); break;
    case NEWOBJ:
        pop(m);
        of_kind(top(m), PICKLE_OPAQUE);
        break;
    case BUILD: /* sets attributes, which nothing needs */
        pop(m);
        of_kind(top(m), top(m)->kind == PICKLE_OPAQUE ? PICKLE_OPAQUE : PICKLE_DICT);
        break;
    default:
        fail(PF_UNSUPPORTED,
             "a pickle has the opcode 0x%02x, which tensors in tuples, lists and dicts do not need",
             (unsigned)opcode);
    }
}

const Pickle *pickle_load(Arena *arena, Bytes saved, bool mapped) {
    const Zip *zip = zip_open(arena, saved, mapped);
    const char *folder = zip_folder_of(zip, "data.pkl");
    ZipMember *code = zip_get(zip, folder ? folder : "", "data.pkl");
    if (code->size > MAX_PICKLE_BYTES) {
        fail(PF_UNSUPPORTED, "a pickle is beyond the limit of %d MiB", MAX_PICKLE_BYTES >> 20);
    }
    Machine m = {.arena = arena,
                 .zip = zip,
                 .storage_folder = string_printf(arena, "%sdata/", folder),
                 .code = {zip_read(zip, code), "a pickle"},
                 .memo = {.arena = arena}};
    for (Opcode opcode; (opcode = (Opcode)cursor_number(&m.code, 1)) != STOP;) {
        step(&m, opcode);
    }
    return top(&m);
}
