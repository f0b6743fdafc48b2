#include "base/half.h"
#include "runtime/distributed/reduction.h"
#include "support.h"

#include <math.h>

/* The arithmetic itself is MPI's, and is checked on real ranks by e2e/distributed. */
START_TEST(halves_travel_as_floats) {
    enum { COUNT = 300 }; /* more than one block */
    const HostReduction average = host_reduction(REDUCE_AVG, PF_FLOAT16, 3);
    uint16_t halves[COUNT + 1] = {0};
    float operands[COUNT];
    for (int i = 0; i < COUNT; i++) {
        halves[i] = float_to_half((float)(200 * i));
    }
    reduction_load(&average, operands, halves, COUNT);
    for (int i = 0; i < COUNT; i++) {
        ck_assert(operands[i] == half_to_float(halves[i]));
        operands[i] *= 3; /* beyond the range of a half */
        halves[i] = 0;
    }
    reduction_store(&average, halves, operands, COUNT);
    for (int i = 0; i <= COUNT; i++) {
        ck_assert_int_eq(halves[i], float_to_half((float)(200 * i * (i < COUNT))));
    }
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
    tcase_add_test(tests, halves_travel_as_floats);
    tcase_add_test(tests, every_half_converts_and_ties_go_to_even);
}
