#include "base/half.h"
#include "runtime/distributed/reduction.h"
#include "support.h"

#include <math.h>

#define REDUCE_THREE(op, dtype, parts, result)                                                     \
    reduce_parts(op, dtype,                                                                        \
                 (const uint8_t *[]){(const uint8_t *)(parts)[0], (const uint8_t *)(parts)[1],     \
                                     (const uint8_t *)(parts)[2]},                                 \
                 3, COUNT_OF(result), (uint8_t *)(result))

/* gloo's answer depends on where in the tensor the NaN is; this one is torch.minimum's. */
START_TEST(a_nan_on_any_rank_is_the_extreme) {
    const float parts[3][4] = {{NAN, 1, 1, 2}, {2, NAN, 2, -INFINITY}, {3, 3, NAN, 5}};
    float least[4];
    float greatest[4];
    REDUCE_THREE(REDUCE_MIN, PF_FLOAT32, parts, least);
    REDUCE_THREE(REDUCE_MAX, PF_FLOAT32, parts, greatest);
    for (int i = 0; i < 3; i++) {
        ck_assert(isnan(least[i]) && isnan(greatest[i]));
    }
    ck_assert(least[3] == -INFINITY && greatest[3] == 5);
}
END_TEST

START_TEST(halves_are_rounded_once) {
    const uint16_t one = float_to_half(1), large = float_to_half(60000);
    const uint16_t parts[3][2] = {{float_to_half(2048), large}, {one, large}, {one, large}};
    uint16_t result[2];
    REDUCE_THREE(REDUCE_SUM, PF_FLOAT16, parts, result);
    ck_assert(half_to_float(result[0]) == 2050 && half_to_float(result[1]) == INFINITY);
    REDUCE_THREE(REDUCE_AVG, PF_FLOAT16, parts, result);
    ck_assert_int_eq(result[1], large);
}
END_TEST

START_TEST(unsigned_integers_use_their_top_bit) {
    const uint64_t parts[3][1] = {{UINT64_MAX}, {1}, {(uint64_t)1 << 63}};
    uint64_t result[1];
    REDUCE_THREE(REDUCE_MAX, PF_UINT64, parts, result);
    ck_assert(result[0] == UINT64_MAX);
    REDUCE_THREE(REDUCE_MAX, PF_INT64, parts, result);
    ck_assert(result[0] == 1);
}
END_TEST

static double half_by_definition(int bits) {
    const int exponent = bits >> 10, fraction = bits & 1023;
    return exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
}

START_TEST(every_half_converts_and_ties_go_to_even) {
    int wrong = 0;
    for (uint16_t bits = 0; bits < 0x7c00; bits++) {
        const float exact = (float)half_by_definition(bits);
        const float tie = (float)((half_by_definition(bits) + half_by_definition(bits + 1)) / 2);
        wrong += half_to_float(bits) != exact || half_to_float(bits | 0x8000) != -exact ||
                 float_to_half(-exact) != (bits | 0x8000) ||
                 float_to_half(tie) != bits + bits % 2 ||
                 float_to_half(nextafterf(tie, 0)) != bits ||
                 float_to_half(nextafterf(tie, INFINITY)) != bits + 1;
    }
    ck_assert_int_eq(wrong, 0);
    ck_assert(isnan(half_to_float(float_to_half(NAN))) && isnan(half_to_float(0x7c01)));
    ck_assert(half_to_float(float_to_half(-INFINITY)) == -INFINITY);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_nan_on_any_rank_is_the_extreme);
    tcase_add_test(tests, halves_are_rounded_once);
    tcase_add_test(tests, unsigned_integers_use_their_top_bit);
    tcase_add_test(tests, every_half_converts_and_ties_go_to_even);
}
