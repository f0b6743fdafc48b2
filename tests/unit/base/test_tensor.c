#include "base/tensor.h"
#include "support.h"

#include <math.h>

static uint16_t half_of(DType dtype, double value) {
    uint16_t bits = 0;
    element_set_real(dtype, &bits, value);
    return bits;
}

START_TEST(every_half_comes_back_and_ties_go_to_even) {
    const DType dtype = _i ? PF_BFLOAT16 : PF_FLOAT16;
    int wrong = 0;
    for (unsigned count = 0; count <= UINT16_MAX; count++) {
        uint16_t bits = count;
        uint16_t next = count + 1;
        double value = element_real(dtype, &bits);
        double after = element_real(dtype, &next);
        wrong += isnan(value) ? !isnan(element_real(dtype, &(uint16_t){half_of(dtype, value)}))
                              : half_of(dtype, value) != bits;
        if (isfinite(value) && isfinite(after)) {
            wrong += half_of(dtype, (value + after) / 2) != (bits % 2 ? next : bits);
        }
    }
    ck_assert_int_eq(wrong, 0);
}
END_TEST

START_TEST(known_encodings) {
    ck_assert_uint_eq(half_of(PF_FLOAT16, 1), 0x3c00);
    ck_assert_uint_eq(half_of(PF_FLOAT16, -0x1p-24), 0x8001);
    ck_assert_uint_eq(half_of(PF_FLOAT16, 65519), 0x7bff);
    ck_assert_uint_eq(half_of(PF_FLOAT16, 65520), 0x7c00);
    ck_assert_uint_eq(half_of(PF_BFLOAT16, -2), 0xc000);
    ck_assert_int_eq(element_integer(PF_INT8, &(uint8_t){200}), -56);
    ck_assert_int_eq(element_integer(PF_FLOAT32, &(float){-2.7F}), -2);
}
END_TEST

START_TEST(promotion_is_pytorchs) {
    ck_assert_int_eq(dtype_promote(PF_UINT8, PF_INT8), PF_INT16);
    ck_assert_int_eq(dtype_promote(PF_INT64, PF_FLOAT16), PF_FLOAT16);
    ck_assert_int_eq(dtype_promote(PF_BFLOAT16, PF_FLOAT16), PF_FLOAT32);
    ck_assert_int_eq(dtype_promote(PF_INT32, PF_UINT8), PF_INT32);
    ck_assert_int_eq(dtype_promote(PF_BOOL, PF_UINT8), PF_UINT8);
}
END_TEST

/* Large enough to be divided among threads, and in no whole number of cache lines. */
START_TEST(large_transposes_are_whole) {
    enum { ROWS = 37, COLUMNS = 20011 };
    Tensor from = tensor_new(test_arena, PF_INT32, 2, (int64_t[]){ROWS, COLUMNS});
    const Tensor to = tensor_new(test_arena, PF_INT32, 2, (int64_t[]){COLUMNS, ROWS});
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        ((int32_t *)from.data)[i] = i;
    }
    tensor_copy(&to, &(Tensor){PF_INT32, 2, {COLUMNS, ROWS}, {1, COLUMNS}, from.data});
    int wrong = 0;
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        wrong += ((int32_t *)to.data)[i] != i % ROWS * COLUMNS + i / ROWS;
    }
    ck_assert_int_eq(wrong, 0);
}
END_TEST

/* The source holds its own addresses, so each element of the copy says where it came from. */
START_TEST(copies_follow_any_strides) {
    enum { ROOM = 4096 };
    int32_t addresses[ROOM];
    for (int i = 0; i < ROOM; i++) {
        addresses[i] = i - ROOM / 2;
    }
    uint64_t seed = 5;
    int wrong = 0;
    for (int trial = 0; trial < 2000; trial++) {
        Tensor from = {.dtype = PF_INT32,
                       .rank = (int)random_between(&seed, 0, 4),
                       .data = addresses + ROOM / 2};
        for (int d = 0; d < from.rank; d++) {
            from.sizes[d] = random_between(&seed, 0, 4);
            from.strides[d] = random_between(&seed, -4, 12);
        }
        Tensor to =
            tensor_new(test_arena, trial % 2 ? PF_INT32 : PF_FLOAT64, from.rank, from.sizes);
        tensor_copy(&to, &from);
        for (int64_t i = 0; i < tensor_count(&to); i++) {
            int64_t address = 0;
            for (int d = 0; d < from.rank; d++) {
                address += i / to.strides[d] % to.sizes[d] * from.strides[d];
            }
            wrong +=
                element_integer(to.dtype, (char *)to.data + i * dtype_bytes(to.dtype)) != address;
        }
    }
    ck_assert_int_eq(wrong, 0);
}
END_TEST

static void make_vast_tensor(void *data) {
    tensor_dense(PF_FLOAT32, 3, (int64_t[]){1 << 30, 0, (int64_t)1 << 40}, data);
}

START_TEST(sizes_cannot_overflow) {
    expect_failure(make_vast_tensor, NULL, PF_BAD_INPUT, "impossibly large");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, every_half_comes_back_and_ties_go_to_even, 0, 2);
    tcase_add_test(tests, known_encodings);
    tcase_add_test(tests, promotion_is_pytorchs);
    tcase_add_test(tests, large_transposes_are_whole);
    tcase_add_test(tests, copies_follow_any_strides);
    tcase_add_test(tests, sizes_cannot_overflow);
}
