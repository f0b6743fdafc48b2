/* What libFuzzer calls. The variable PORTFIRE_FUZZ_TARGET names the target, and
 * PORTFIRE_FUZZ_SECONDS limits the CPU time, as libFuzzer's own options cannot. */
#include "base/text.h"
#include "ir/op.h"
#include "targets.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

static const Target *chosen_target(void) {
    const Target *target = target_find(getenv("PORTFIRE_FUZZ_TARGET"));
    if (!target) {
        fprintf(stderr, "PORTFIRE_FUZZ_TARGET names no target\n");
        exit(2);
    }
    return target;
}

static void stop_when_time_is_up(void) {
    static long long inputs;
    const char *limit = getenv("PORTFIRE_FUZZ_SECONDS");
    if (limit && ++inputs % 64 == 0 && clock() / CLOCKS_PER_SEC >= strtol(limit, NULL, 10)) {
        fprintf(stderr, "%s: %lld inputs in %s s of CPU time\n", chosen_target()->name, inputs,
                limit);
        _exit(0);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    stop_when_time_is_up();
    pf_error *error = target_try(chosen_target(), (Bytes){data, size});
    if (is_finding(error)) {
        fprintf(stderr, "finding: %s\n", pf_error_message(error));
        abort();
    }
    pf_error_free(error);
    return 0;
}

static bool is_in_word(uint8_t c) {
    return isalnum(c) || c == '_' || c == '.' || c == '-';
}

static Bytes random_word(const uint8_t *data, size_t size, unsigned *seed) {
    size_t start = (size_t)rand_r(seed) % size;
    while (start < size && !is_in_word(data[start])) {
        start++;
    }
    size_t end = start;
    while (start && is_in_word(data[start - 1])) {
        start--;
    }
    while (end < size && is_in_word(data[end])) {
        end++;
    }
    return (Bytes){data + start, end - start};
}

static bool is_number(Bytes word) {
    return word.size && (isdigit(word.data[0]) || word.data[0] == '-');
}

/* Another number, operator or dtype for one; else another word of the same input. */
static Bytes word_like(Bytes word, Bytes input, unsigned *seed) {
    static const char *const numbers[] = {"0",
                                          "1",
                                          "2",
                                          "3",
                                          "4",
                                          "5",
                                          "7",
                                          "16",
                                          "17",
                                          "33",
                                          "-1",
                                          "-2",
                                          "-3",
                                          "-9",
                                          "1000",
                                          "65536",
                                          "2147483647",
                                          "2147483648",
                                          "4294967297",
                                          "-2147483649",
                                          "1099511627776",
                                          "4611686018427387904",
                                          "9223372036854775807",
                                          "-9223372036854775807",
                                          "-9223372036854775808",
                                          "s0",
                                          "1e30",
                                          "nan"};
    const unsigned pick = (unsigned)rand_r(seed);
    const char *other =
        is_number(word) ? numbers[pick / 2 % (pick % 2 ? 12 : COUNT_OF(numbers))] : NULL;
    if (word.size > 5 && !memcmp(word.data, "aten.", 5)) {
        other = op_table[pick % OP_COUNT].name;
    } else if (memmem(word.data, word.size, "t32", 3) || memmem(word.data, word.size, "t64", 3)) {
        other = pf_dtype_name((pf_dtype)(1 + pick % PF_UINT64));
    }
    return other ? (Bytes){(const uint8_t *)other, strlen(other)}
                 : random_word(input.data, input.size, seed);
}

/* Changing whole words leaves far more inputs well-formed than changing bytes does. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    if (!size || !chosen_target()->has_words || rand_r(&seed) % 4 == 0) {
        return LLVMFuzzerMutate(data, size, room);
    }
    Bytes word = random_word(data, size, &seed);
    for (int tries = rand_r(&seed) % 8; tries && !is_number(word); tries--) {
        word = random_word(data, size, &seed);
    }
    const Bytes other = word_like(word, (Bytes){data, size}, &seed);
    uint8_t copy[128];
    if (other.size > sizeof copy || size - word.size + other.size > room) {
        return size;
    }
    memcpy(copy, other.data, other.size);
    const size_t start = (size_t)(word.data - data);
    memmove(data + start + other.size, word.data + word.size, size - start - word.size);
    memcpy(data + start, copy, other.size);
    return size - word.size + other.size;
}
