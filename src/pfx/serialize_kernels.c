/* Kernels. Their numbers are those of portfire/kernel.h, which are promised to plugins. */
#include "pfx/serializers.h"

enum { INSTRUCTION_NUMBERS = 8 };

static uint8_t as_byte(const Record *record, int64_t number) {
    if (number < 0 || number > UINT8_MAX) {
        fail_malformed(record->what, "has a number out of range");
    }
    return (uint8_t)number;
}

DType code_dtype(Record *record, int tag, DType dtype) {
    int number = code_count(record, tag, (int)dtype);
    if (number > LAST_DTYPE) {
        fail(PF_UNSUPPORTED, "%s has dtype %d, which Portfire %s does not know; update Portfire",
             record->what, number, PORTFIRE_VERSION);
    }
    return (DType)number;
}

static void code_memory(Record *record, void *item) {
    pf_memory *memory = item;
    memory->space = as_byte(record, code_integer(record, 1, memory->space));
    memory->dtype = (uint8_t)code_dtype(record, 2, memory->dtype);
    memory->written = code_integer(record, 3, memory->written) != 0;
    memory->count = code_integer(record, 4, memory->count);
}

static Integers flattened(Arena *arena, const pf_kernel *kernel) {
    Integers numbers = {0};
    for (int i = 0; i < kernel->instruction_count; i++) {
        const pf_instruction *in = &kernel->instructions[i];
        const int64_t row[INSTRUCTION_NUMBERS] = {in->op,
                                                  in->dtype,
                                                  in->lanes,
                                                  in->flags,
                                                  in->a < 0 ? 0 : i - in->a,
                                                  in->b < 0 ? 0 : i - in->b,
                                                  in->c < 0 ? 0 : i - in->c,
                                                  in->imm.integer};
        for (int k = 0; k < INSTRUCTION_NUMBERS; k++) {
            PUSH(arena, numbers, row[k]);
        }
    }
    return numbers;
}

static int32_t operand_at(const Record *record, int user, int64_t distance) {
    if (distance < 0 || distance > user) {
        fail_malformed(record->what, "has an operand that is no earlier instruction");
    }
    return distance ? user - (int32_t)distance : -1;
}

static void unflatten(const Record *record, pf_kernel *kernel, Integers numbers) {
    if (numbers.count % INSTRUCTION_NUMBERS) {
        fail_malformed(record->what, "ends inside an instruction");
    }
    kernel->instruction_count = numbers.count / INSTRUCTION_NUMBERS;
    pf_instruction *code = NEW_ARRAY(record->arena, pf_instruction, kernel->instruction_count);
    const int64_t *row = numbers.items;
    for (int i = 0; i < kernel->instruction_count; i++, row += INSTRUCTION_NUMBERS) {
        code[i] = (pf_instruction){as_byte(record, row[0]),       as_byte(record, row[1]),
                                   as_byte(record, row[2]),       as_byte(record, row[3]),
                                   operand_at(record, i, row[4]), operand_at(record, i, row[5]),
                                   operand_at(record, i, row[6]), {row[7]}};
    }
    kernel->instructions = code;
}

static void code_kernel(Record *record, void *item) {
    static const Serializer memory_serializer = {"a kernel's memory", code_memory};
    const pf_kernel **place = item;
    pf_kernel kernel = record->reading ? (pf_kernel){.size = sizeof kernel} : **place;
    kernel.name = code_string(record, 1, kernel.name);
    kernel.group_size = code_count(record, 2, kernel.group_size);
    kernel.scalar_count = code_count(record, 3, kernel.scalar_count);
    kernel.memories = code_list(record, 4, &memory_serializer, (void *)kernel.memories,
                                &kernel.memory_count, sizeof(pf_memory));
    Integers numbers = code_integers(record, 5, flattened(record->arena, &kernel));
    kernel.source = code_optional_string(record, 6, kernel.source);
    if (record->reading) {
        unflatten(record, &kernel, numbers);
        *place = arena_copy(record->arena, &kernel, 1, sizeof kernel);
    }
}

const Serializer kernel_serializer = {"a kernel", code_kernel};
