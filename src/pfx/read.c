#include "base/printable.h"
#include "pfx/layout.h"
#include "pfx/serializers.h"
#include "plan/verify.h"

#include <inttypes.h>
#include <string.h>

static _Noreturn void fail_damaged(const char *flaw) {
    fail(PF_BAD_INPUT, "the .pfx is damaged: %s; copy it or compile the model again", flaw);
}

static uint64_t little_endian(const uint8_t *bytes, int count) {
    uint64_t number = 0;
    while (count--) {
        number = number << 8 | bytes[count];
    }
    return number;
}

bool pfx_is_one(Bytes file) {
    return file.size >= MAGIC_BYTES && memcmp(file.data, PFX_MAGIC, MAGIC_BYTES) == 0;
}

static Bytes find_index(Bytes file) {
    if (!pfx_is_one(file) || file.size < HEADER_BYTES + TRAILER_BYTES) {
        fail_damaged("it has no whole header");
    }
    uint64_t version = little_endian(file.data + MAGIC_BYTES, VERSION_BYTES);
    if (version != PFX_VERSION) {
        fail(PF_UNSUPPORTED,
             "the .pfx has format version %" PRIu64 ", and Portfire %s reads version %d; update "
             "Portfire, or compile the model again with this one",
             version, PORTFIRE_VERSION, PFX_VERSION);
    }
    size_t end = file.size - TRAILER_BYTES;
    uint64_t offset = little_endian(file.data + end, OFFSET_BYTES);
    if (memcmp(file.data + file.size - MAGIC_BYTES, PFX_MAGIC, MAGIC_BYTES) != 0 ||
        offset < HEADER_BYTES || offset > end) {
        fail_damaged("it is cut short, or its end is wrong");
    }
    return (Bytes){file.data + offset, end - offset};
}

/* In order and apart, so that each byte of the file has one checksum. */
static void check_places(const Pfx *pfx) {
    int64_t end = HEADER_BYTES;
    EACH(block, pfx->blocks) {
        if (block->offset < end || block->offset % BLOCK_ALIGNMENT || block->size < 0 ||
            block->size > pfx->index_offset - block->offset) {
            fail_malformed("a block", "is out of place");
        }
        if (block->checksum.size != CHECKSUM_BYTES) {
            fail_malformed("a block", "has no checksum");
        }
        end = block->offset + block->size;
    }
}

Bytes pfx_block(const Pfx *pfx, int block) {
    if (block > pfx->blocks.count) {
        fail_malformed("the index", "names a block that is not there");
    }
    const PfxBlock *place = block ? &pfx->blocks.items[block - 1] : NULL;
    return place ? (Bytes){pfx->file.data + place->offset, (size_t)place->size} : (Bytes){0};
}

static void link_tensor(const Pfx *pfx, PfxTensor *stored) {
    Bytes contents = pfx_block(pfx, stored->block);
    if (stored->block && contents.size != tensor_bytes(&stored->tensor)) {
        fail_malformed("a tensor", "does not fill its block");
    }
    stored->tensor.data = (void *)contents.data;
    stored->tensor.mapped = pfx->is_mapped && contents.data;
}

static void link_target(Arena *arena, const Pfx *pfx, PfxTarget *target) {
    (void)pfx_block(pfx, target->source);
    (void)pfx_block(pfx, target->binary);
    plan_verify(arena, &target->plan);
    int linked = 0;
    EACH(buffer, target->plan.buffers) {
        if (!buffer_is_weight(buffer)) {
            continue;
        }
        if (linked == target->weights.count) {
            fail_malformed("a target", "has too few weights");
        }
        PfxTensor *weight = &target->weights.items[linked++];
        link_tensor(pfx, weight);
        if (weight->tensor.dtype != buffer->dtype ||
            !size_is(buffer->count, tensor_count(&weight->tensor))) {
            fail_malformed("a weight", "does not fit its buffer");
        }
        buffer->stored = &weight->tensor;
    }
    if (linked != target->weights.count) {
        fail_malformed("a target", "has too many weights");
    }
}

typedef struct TargetReading {
    Arena *arena;
    const Pfx *pfx;
    Bytes record;
    PfxTarget target;
} TargetReading;

static void decode_target(void *data) {
    TargetReading *reading = data;
    record_read(reading->arena, &target_serializer, reading->record, &reading->target);
    link_target(reading->arena, reading->pfx, &reading->target);
}

static void free_error(void *error) {
    pf_error_free(error);
}

/* What a later release added to one target must not lock this one out of the others. */
static void read_targets(Arena *arena, Pfx *pfx) {
    EACH(record, pfx->target_records) {
        TargetReading reading = {arena, pfx, *record};
        pf_error *error = guard(decode_target, &reading);
        const bool is_last_hope =
            !pfx->targets.count &&
            record == &pfx->target_records.items[pfx->target_records.count - 1];
        if (!error) {
            PUSH(arena, pfx->targets, reading.target);
        } else if (pf_error_status(error) != PF_UNSUPPORTED || is_last_hope) {
            fail_with(error);
        } else {
            arena_defer(arena, free_error, error);
            const char *name = reading.target.name ? reading.target.name : "";
            PUSH(arena, pfx->skipped,
                 (SkippedTarget){printable(arena, name), pf_error_message(error)});
        }
    }
    if (pfx->targets.count == 0) {
        fail_malformed("the index", "has no target");
    }
}

static void link_program(Arena *arena, Pfx *pfx) {
    read_targets(arena, pfx);
    EACH(sample, pfx->samples)
        link_tensor(pfx, sample);
    (void)pfx_block(pfx, pfx->summary);
    (void)pfx_block(pfx, pfx->json);
}

Pfx *pfx_parse(Arena *arena, Bytes file, bool is_mapped) {
    Bytes index = find_index(file);
    Pfx *pfx = NEW(arena, Pfx);
    pfx->file = file;
    pfx->is_mapped = is_mapped;
    pfx->index_offset = index.data - file.data;
    record_read(arena, &index_serializer, index, pfx);
    check_places(pfx);
    link_program(arena, pfx);
    EACH(other, pfx->others) {
        other->file = file;
        other->is_mapped = is_mapped;
        other->index_offset = pfx->index_offset;
        other->producer = pfx->producer;
        other->blocks = pfx->blocks;
        link_program(arena, other);
    }
    return pfx;
}

static void check_sum(Bytes contents, const uint8_t *recorded, const char *flaw) {
    Checksum found = checksum_of(contents);
    if (memcmp(found.bytes, recorded, CHECKSUM_BYTES) != 0) {
        fail_damaged(flaw);
    }
}

/* From `start` to the block that follows number `block`, or else to the index. */
static void check_padding(const Pfx *pfx, int block, int64_t start) {
    int64_t end = block < pfx->blocks.count ? pfx->blocks.items[block].offset : pfx->index_offset;
    if (!bytes_are_zero((Bytes){pfx->file.data + start, (size_t)(end - start)})) {
        fail_damaged("its padding is not zero");
    }
}

Pfx *pfx_read(Arena *arena, Bytes file) {
    Bytes index = find_index(file);
    check_sum(index, index.data + index.size + OFFSET_BYTES, "its index has the wrong checksum");
    Pfx *pfx = pfx_parse(arena, file, true);
    check_padding(pfx, 0, HEADER_BYTES);
    return pfx;
}

void pfx_check_block(const Pfx *pfx, int block) {
    if (block) {
        const PfxBlock *place = &pfx->blocks.items[block - 1];
        check_sum(pfx_block(pfx, block), place->checksum.data, "a block has the wrong checksum");
        check_padding(pfx, block, place->offset + place->size);
    }
}

static void mark_blocks(bool *marks, const PfxTarget *target, bool mark) {
    marks[target->source] = marks[target->binary] = mark;
    EACH(weight, target->weights)
        marks[weight->block] = mark;
}

void pfx_check_blocks(Arena *scratch, const Pfx *pfx, const PfxTarget *target) {
    bool *skipped = NEW_ARRAY(scratch, bool, pfx->blocks.count + 1);
    if (target) {
        EACH(other, pfx->targets)
            mark_blocks(skipped, other, true);
        mark_blocks(skipped, target, false);
    }
    for (int block = 1; block <= pfx->blocks.count; block++) {
        if (!skipped[block]) {
            pfx_check_block(pfx, block);
        }
    }
}

_Noreturn void fail_without_graph(void) {
    fail(PF_USAGE, "a .pfx is compiled already, and has no graph; give the .pt2 that it was "
                   "compiled from");
}
