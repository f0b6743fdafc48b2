#include "files.h"
#include "frontend/pickle.h"
#include "frontend/zip.h"
#include "support.h"

#include <string.h>

/* A tensor over the six floats of storage "0". */
#define TENSOR(offset, sizes, strides)                                                             \
    "ctorch._utils\n_rebuild_tensor_v2\n("                                                         \
    "(\x8c\7storagectorch\nFloatStorage\n\x8c\1"                                                   \
    "0\x8c\3cpuK\6tQ" offset "(" sizes "t(" strides "t\x89"                                        \
    "ccollections\nOrderedDict\n)RtR"
#define TRANSPOSED TENSOR("K\1", "K\2K\2", "K\1K\3")
#define NESTED                                                                                     \
    "\x80\2}q\0(\x8c\1w" TRANSPOSED "q\1K\7](h\1J\xfe\xff\xff\xff\x8a\5\0\0\0\0\xffh\0eu."

static Bytes saved(Bytes code) {
    static const float storage[] = {0, 1, 2, 3, 4, 5};
    const char *path = temporary_path("saved.pt");
    ZipWriter *zip = zip_create(test_arena, path);
    zip_add(zip, "archive/data.pkl", (Bytes){0}, code);
    zip_add(zip, "archive/data/0", (Bytes){0}, (Bytes){(const uint8_t *)storage, sizeof storage});
    zip_commit(zip);
    return file_read(test_arena, path);
}

START_TEST(reads_containers_numbers_and_tensors) {
    const Pickle *dict = pickle_load(test_arena, saved(LITERAL_BYTES(NESTED)), true);
    const Pickle *list = pickle_item(dict, (Subscript){.index = 7});
    const Pickle *weight = pickle_item(dict, (Subscript){"w"});
    ck_assert_ptr_eq(pickle_item(list, (Subscript){.index = 0}), weight);
    ck_assert_int_eq(pickle_item(list, (Subscript){.index = 1})->integer, -2);
    ck_assert_int_eq(pickle_item(list, (Subscript){.index = 2})->integer, -(INT64_C(1) << 32));
    ck_assert_ptr_eq(pickle_item(list, (Subscript){.index = 3}), dict);
    ck_assert_ptr_null(pickle_item(list, (Subscript){.index = 4}));
    ck_assert_ptr_null(pickle_item(dict, (Subscript){"7"}));
    ck_assert(weight->stored->tensor.mapped);
    const float expected[] = {1, 4, 2, 5};
    ck_assert_mem_eq(tensor_densify(test_arena, &weight->stored->tensor).data, expected,
                     sizeof expected);
}
END_TEST

static void load(void *code) {
    pickle_load(test_arena, saved(*(Bytes *)code), false);
}

#define REFUSES(code, status, words) expect_failure(load, &LITERAL_BYTES(code), status, words)

START_TEST(refuses_what_is_not_on_the_list) {
    REFUSES("cmy_module\nSettings\n)R.", PF_UNSUPPORTED, "my_module.Settings");
    REFUSES("\x8c\x08"
            "builtins\x8c\5print\x93)R.",
            PF_UNSUPPORTED, "builtins.print");
    REFUSES("ctorch\nQInt8Storage\n.", PF_UNSUPPORTED, "QInt8Storage");
    REFUSES("(imy_module\nSettings\n.", PF_UNSUPPORTED, "opcode 0x69");
    REFUSES("ctorch\nTensor\n)R.", PF_BAD_INPUT, "malformed");
    REFUSES("ctorch._utils\n_rebuild_meta_tensor_no_storage\n)R.", PF_BAD_INPUT, "meta device");
}
END_TEST

START_TEST(keeps_tensors_inside_their_storage) {
    REFUSES(TENSOR("K\2", "K\2K\2", "K\1K\3") ".", PF_BAD_INPUT, "element 6 of a storage");
    REFUSES(TENSOR("K\1", "K\2", "J\xff\xff\xff\xff") ".", PF_BAD_INPUT, "negative");
    REFUSES(TENSOR("K\0", "K\5", "\x8a\x08\0\0\0\0\0\0\0\x40") ".", PF_BAD_INPUT, "absurdly large");
}
END_TEST

typedef struct Trial {
    Arena *arena;
    Bytes bytes;
} Trial;

static void load_and_copy(void *data) {
    const Trial *trial = data;
    const Pickle *weight =
        pickle_item(pickle_load(trial->arena, trial->bytes, false), (Subscript){"w"});
    if (weight && weight->kind == PICKLE_TENSOR && tensor_count(&weight->stored->tensor) < 1000) {
        tensor_densify(trial->arena, &weight->stored->tensor);
    }
}

START_TEST(survives_mutation) {
    Bytes original = without_checksums(saved(LITERAL_BYTES(NESTED)));
    uint64_t seed = 3;
    int read = 0, rounds = 6000;
    Trial trial = {arena_new(test_arena)};
    for (int round = 0; round < rounds; round++) {
        trial.bytes = mutated(trial.arena, original, &seed);
        read += survives(load_and_copy, &trial);
        arena_clear(trial.arena);
    }
    ck_assert(read > rounds / 10 && read < rounds * 9 / 10);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, reads_containers_numbers_and_tensors);
    tcase_add_test(tests, refuses_what_is_not_on_the_list);
    tcase_add_test(tests, keeps_tensors_inside_their_storage);
    tcase_add_test(tests, survives_mutation);
}
