#include "base/text.h"
#include "files.h"
#include "frontend/storage.h"
#include "frontend/tensor_file.h"
#include "support.h"

#include <string.h>
#include <unistd.h>

static const char *const file_names[] = {"a b.safetensors", "é.npz", "one.npy"};

static Tensor counting(DType dtype, int rank, const int64_t *sizes) {
    Tensor tensor = tensor_new(test_arena, dtype, rank, sizes);
    for (int64_t i = 0; i < tensor_count(&tensor); i++) {
        element_set_integer(dtype, (char *)tensor.data + i * dtype_bytes(dtype), i);
    }
    return tensor;
}

static void assert_same(const Tensor *got, const Tensor *want) {
    ck_assert_int_eq(got->dtype, want->dtype);
    ck_assert_int_eq(got->rank, want->rank);
    ck_assert(!memcmp(got->sizes, want->sizes, (size_t)want->rank * sizeof(int64_t)));
    if (tensor_count(want)) {
        ck_assert_mem_eq(tensor_densify(test_arena, got).data,
                         tensor_densify(test_arena, want).data, tensor_bytes(want));
    }
}

static NamedTensors variety(void) {
    NamedTensors tensors = {0};
    Tensor transposed = counting(PF_INT16, 2, (int64_t[]){3, 3});
    transposed.strides[0] = 1;
    transposed.strides[1] = 3;
    PUSH(test_arena, tensors, {"trans\"posed", transposed});
    PUSH(test_arena, tensors, {"scalar", counting(PF_FLOAT64, 0, NULL)});
    PUSH(test_arena, tensors, {"empty", counting(PF_FLOAT32, 2, (int64_t[]){2, 0})});
    for (DType dtype = PF_BOOL; dtype <= LAST_DTYPE; dtype++) {
        if (dtype_names[dtype].numpy && dtype_names[dtype].safetensors) {
            PUSH(test_arena, tensors, {dtype_name(dtype), counting(dtype, 1, (int64_t[]){3})});
        }
    }
    return tensors;
}

static const char *write_variety(int format, int most) {
    const char *path = temporary_path(file_names[format]);
    file_commit(tensor_file_draft(test_arena, path, variety().items,
                                  string_ends_with(path, "npy") ? 1 : most));
    return path;
}

START_TEST(gives_back_what_was_written) {
    NamedTensors want = variety();
    NamedTensors got = tensor_file_read(test_arena, write_variety(_i, want.count));
    int matched = 0;
    EACH(named, got) {
        ck_assert_uint_eq((uintptr_t)named->tensor.data % dtype_bytes(named->tensor.dtype), 0);
        EACH(original, want) {
            if (named->name ? string_equal(named->name, original->name) : original == want.items) {
                assert_same(&named->tensor, &original->tensor);
                matched++;
            }
        }
    }
    ck_assert_int_eq(matched, _i == 2 ? 1 : want.count);
}
END_TEST

static Bytes npy(const char *header, Bytes data) {
    Text text = {.arena = test_arena};
    text_append(&text, (uint8_t[]){0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, strlen(header), 0}, 10);
    text_printf(&text, "%s", header);
    text_append(&text, data.data, data.size);
    return (Bytes){(const uint8_t *)text.data, text.length};
}

START_TEST(reads_big_endian_fortran_order) {
    Bytes bytes = npy("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n",
                      LITERAL_BYTES("\0\0\0\3\0\1\0\4\0\2\0\5"));
    Tensor want = counting(PF_INT16, 2, (int64_t[]){2, 3});
    assert_same(&tensor_file_parse(test_arena, bytes, false).items->tensor, &want);
}
END_TEST

typedef struct Trial {
    Arena *arena;
    Bytes bytes;
} Trial;

static void parse_and_copy(void *data) {
    const Trial *trial = data;
    NamedTensors tensors = tensor_file_parse(trial->arena, trial->bytes, false);
    EACH(named, tensors) {
        const Tensor *from = &named->tensor;
        Tensor to = tensor_new(trial->arena, from->dtype, from->rank, from->sizes);
        tensor_copy(&to, from);
    }
}

static void refuses(Bytes bytes, pf_status status, const char *words) {
    expect_failure(parse_and_copy, &(Trial){test_arena, bytes}, status, words);
}

START_TEST(says_what_is_wrong) {
    Bytes four = LITERAL_BYTES("1234");
    refuses(four, PF_BAD_INPUT, "not a safetensors, .npy or .npz file");
    refuses(npy("{'descr': '<c32', 'shape': ()}", four), PF_UNSUPPORTED, "'<c32'");
    refuses(npy("{'descr': '|O', 'shape': ()}", four), PF_UNSUPPORTED, "'|O'");
    refuses(npy("{'descr': '<f16', 'shape': ()}", four), PF_UNSUPPORTED, "'<f16'");
    refuses(npy("{'descr': '<f4', 'shape': (2,)}", four), PF_BAD_INPUT, "cut short");
    refuses(npy("{'descr': '<f4', 'shape': (-1,)}", four), PF_BAD_INPUT, "malformed shape");
    refuses(LITERAL_BYTES("\x36\0\0\0\0\0\0\0"
                          "{\"x\":{\"dtype\":\"F32\",\"shape\":[2],\"data_offsets\":[0,4]}}1234"),
            PF_BAD_INPUT, "tensor x: its offsets do not fit");
}
END_TEST

static void write_bfloat16(void *path) {
    NamedTensor tensors[] = {{"a", counting(PF_INT8, 0, NULL)},
                             {"b", counting(PF_BFLOAT16, 0, NULL)}};
    file_commit(tensor_file_draft(test_arena, path, tensors, 2));
}

START_TEST(a_failed_write_leaves_no_file) {
    const char *path = temporary_path("half.npz");
    expect_failure(write_bfloat16, (void *)path, PF_UNSUPPORTED, "bfloat16");
    ck_assert_int_ne(access(path, F_OK), 0);
    expect_failure(write_bfloat16, (void *)temporary_path("two.npy"), PF_USAGE, "one tensor");
}
END_TEST

START_TEST(survives_mutation) {
    Bytes original = without_checksums(file_read(test_arena, write_variety(_i, 3)));
    uint64_t seed = 4;
    int read = 0, rounds = 3000;
    Trial trial = {arena_new(test_arena)};
    for (int round = 0; round < rounds; round++) {
        trial.bytes = mutated(trial.arena, original, &seed);
        read += survives(parse_and_copy, &trial);
        arena_clear(trial.arena);
    }
    ck_assert(read > rounds / 20 && read < rounds * 9 / 10);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, gives_back_what_was_written, 0, COUNT_OF(file_names));
    tcase_add_test(tests, reads_big_endian_fortran_order);
    tcase_add_test(tests, says_what_is_wrong);
    tcase_add_test(tests, a_failed_write_leaves_no_file);
    tcase_add_loop_test(tests, survives_mutation, 0, COUNT_OF(file_names));
}
