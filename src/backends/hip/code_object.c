/* A code object is an ELF file with a note in MessagePack that describes each kernel. */
#include "backends/hip/code_object.h"

#include "base/text.h"

#include <elf.h>
#include <string.h>

enum { NOTE_AMDGPU_METADATA = 32 };

typedef enum ItemKind { ITEM_OTHER, ITEM_NUMBER, ITEM_STRING, ITEM_ARRAY, ITEM_MAP } ItemKind;

/* The head of a MessagePack value. The members of an array or a map follow it. */
typedef struct PackedValue {
    ItemKind kind;
    uint64_t number; /* or the count of members */
    Bytes string;
} PackedValue;

static _Noreturn void fail_damaged(void) {
    fail(PF_BAD_INPUT, "the code object is damaged; compile it again");
}

static Bytes part(Bytes whole, uint64_t offset, uint64_t size) {
    if (offset > whole.size || size > whole.size - offset) {
        fail_damaged();
    }
    return (Bytes){whole.data + offset, size};
}

static Bytes take(Bytes *rest, uint64_t size) {
    const Bytes taken = part(*rest, 0, size);
    *rest = part(*rest, size, rest->size - size);
    return taken;
}

static Elf64_Ehdr read_header(Bytes image) {
    Elf64_Ehdr header;
    memcpy(&header, part(image, 0, sizeof header).data, sizeof header);
    if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64) {
        fail_damaged();
    }
    return header;
}

static Elf64_Phdr read_segment(Bytes image, const Elf64_Ehdr *header, unsigned index) {
    Elf64_Phdr segment;
    const Bytes table = part(image, header->e_phoff, header->e_phnum * sizeof segment);
    memcpy(&segment, table.data + index * sizeof segment, sizeof segment);
    return segment;
}

void check_elf_is_whole(Bytes image) {
    const Elf64_Ehdr header = read_header(image);
    part(image, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
    for (unsigned i = 0; i < header.e_phnum; i++) {
        const Elf64_Phdr segment = read_segment(image, &header, i);
        part(image, segment.p_offset, segment.p_filesz);
    }
}

bool is_amd_code_object(Bytes image) {
    return read_header(image).e_machine == EM_AMDGPU;
}

static uint64_t padded(uint32_t size) {
    return ((uint64_t)size + 3) / 4 * 4;
}

static Bytes find_metadata(Bytes image) {
    const Elf64_Ehdr header = read_header(image);
    for (unsigned i = 0; i < header.e_phnum; i++) {
        const Elf64_Phdr segment = read_segment(image, &header, i);
        Bytes notes =
            part(image, segment.p_offset, segment.p_type == PT_NOTE ? segment.p_filesz : 0);
        while (notes.size) {
            Elf64_Nhdr note;
            memcpy(&note, take(&notes, sizeof note).data, sizeof note);
            take(&notes, padded(note.n_namesz));
            if (note.n_type == NOTE_AMDGPU_METADATA) {
                return take(&notes, note.n_descsz);
            }
            take(&notes, padded(note.n_descsz));
        }
    }
    fail_damaged();
}

static uint64_t take_number(Bytes *rest, unsigned size) {
    const Bytes digits = take(rest, size);
    uint64_t number = 0;
    for (size_t i = 0; i < digits.size; i++) {
        number = number << 8 | digits.data[i];
    }
    return number;
}

/* The metadata has no floats, binary strings or extension types. */
static PackedValue take_item(Bytes *rest) {
    const unsigned tag = (unsigned)take_number(rest, 1);
    if (tag < 0x80) {
        return (PackedValue){ITEM_NUMBER, tag};
    }
    if (tag < 0xa0) {
        return (PackedValue){tag < 0x90 ? ITEM_MAP : ITEM_ARRAY, tag & 15};
    }
    if (tag < 0xc0) {
        return (PackedValue){ITEM_STRING, 0, take(rest, tag & 31)};
    }
    if (tag <= 0xc3 || tag >= 0xe0) {
        return (PackedValue){ITEM_OTHER};
    }
    if (tag >= 0xcc && tag <= 0xd3) {
        return (PackedValue){ITEM_NUMBER, take_number(rest, 1U << (tag & 3))};
    }
    if (tag >= 0xd9 && tag <= 0xdb) {
        return (PackedValue){ITEM_STRING, 0, take(rest, take_number(rest, 1U << (tag - 0xd9)))};
    }
    if (tag < 0xdc) {
        fail_damaged();
    }
    return (PackedValue){tag < 0xde ? ITEM_ARRAY : ITEM_MAP, take_number(rest, 2U << (tag & 1))};
}

static PackedValue take_kind(Bytes *rest, ItemKind kind) {
    const PackedValue item = take_item(rest);
    if (item.kind != kind) {
        fail_damaged();
    }
    return item;
}

static void skip_value(Bytes *rest) {
    for (uint64_t pending = 1; pending; pending--) {
        const PackedValue item = take_item(rest);
        if (item.kind == ITEM_ARRAY || item.kind == ITEM_MAP) {
            pending += item.number * (item.kind == ITEM_MAP ? 2 : 1);
        }
    }
}

static bool spells(Bytes string, const char *word) {
    return string.size == strlen(word) && memcmp(string.data, word, string.size) == 0;
}

/* From the start of a map, the bytes from the key's value on; none if it is absent. */
static Bytes look_up(Bytes map, const char *key) {
    for (uint64_t count = take_kind(&map, ITEM_MAP).number; count; count--) {
        if (spells(take_kind(&map, ITEM_STRING).string, key)) {
            return map;
        }
        skip_value(&map);
    }
    return (Bytes){map.data, 0};
}

static Bytes string_at(Bytes map, const char *key) {
    Bytes value = look_up(map, key);
    return take_kind(&value, ITEM_STRING).string;
}

static int32_t number_at(Bytes map, const char *key) {
    enum { MOST = 1 << 30 };
    Bytes value = look_up(map, key);
    const uint64_t number = value.size ? take_kind(&value, ITEM_NUMBER).number : 0;
    if (number > MOST) {
        fail_damaged();
    }
    return (int32_t)number;
}

const char *code_object_target(Arena *arena, Bytes image) {
    const Bytes triple = string_at(find_metadata(image), "amdhsa.target");
    const char *name = strstr(string_printf(arena, "%.*s", (int)triple.size, triple.data), "gfx");
    if (!name) {
        fail_damaged();
    }
    return name;
}

int code_object_version(Bytes image) {
    return read_header(image).e_ident[EI_ABIVERSION] + 2;
}

void code_object_usage(Bytes image, const char *kernel, pf_kernel_usage *usage) {
    Bytes rest = look_up(find_metadata(image), "amdhsa.kernels");
    uint64_t count = take_kind(&rest, ITEM_ARRAY).number;
    for (; count && !spells(string_at(rest, ".name"), kernel); count--) {
        skip_value(&rest);
    }
    if (!count) {
        fail(PF_BAD_INPUT, "the code object has no kernel %s", kernel);
    }
    usage->vector_registers = number_at(rest, ".vgpr_count");
    usage->scalar_registers = number_at(rest, ".sgpr_count");
    usage->spilled_vector_registers = number_at(rest, ".vgpr_spill_count");
    usage->spilled_scalar_registers = number_at(rest, ".sgpr_spill_count");
    usage->local_bytes = number_at(rest, ".group_segment_fixed_size");
    usage->scratch_bytes = number_at(rest, ".private_segment_fixed_size");
}
