#include "pfx/write.h"

#include "pfx/choose.h"
#include "pfx/layout.h"
#include "pfx/serializers.h"
#include "plan/copy.h"
#include "plan/source.h"
#include "plan/verify.h"
#include "runtime/processor.h"
#include "runtime/weights.h"

#include <string.h>

struct PfxWriter {
    Arena *arena;
    NewFile *file;
    int64_t size;
    Map blocks; /* the position of each, by its checksum */
    Pfx pfx;    /* the blocks, and the program that is being added */
    VEC(Pfx) programs;
};

static void append(PfxWriter *writer, const void *data, size_t bytes) {
    file_write(writer->file, data, bytes);
    writer->size += (int64_t)bytes;
}

static void append_number(PfxWriter *writer, uint64_t number, int count) {
    uint8_t bytes[sizeof number];
    for (int i = 0; i < count; i++) {
        bytes[i] = (uint8_t)(number >> 8 * i);
    }
    append(writer, bytes, (size_t)count);
}

static void pad_to(PfxWriter *writer, int64_t alignment) {
    static const uint8_t zeroes[PAGE_BYTES];
    append(writer, zeroes, (size_t)((alignment - writer->size % alignment) % alignment));
}

PfxWriter *pfx_create(Arena *arena, const char *path) {
    PfxWriter *writer = NEW(arena, PfxWriter);
    *writer = (PfxWriter){.arena = arena,
                          .file = file_create(arena, path),
                          .blocks = {.arena = arena},
                          .pfx = {.producer = PORTFIRE_VERSION}};
    append(writer, PFX_MAGIC, MAGIC_BYTES);
    append_number(writer, PFX_VERSION, VERSION_BYTES);
    return writer;
}

/* Equal contents are stored once. A large block has pages of its own, to be used where it lies. */
static int add_block(PfxWriter *writer, Bytes contents) {
    if (contents.size == 0) {
        return 0;
    }
    Arena *arena = writer->arena;
    Checksum checksum = checksum_of(contents);
    void **slot = map_slot(&writer->blocks, checksum.bytes, CHECKSUM_BYTES);
    if (!*slot) {
        int64_t alignment = contents.size >= LEAST_MAPPED_BYTES ? PAGE_BYTES : BLOCK_ALIGNMENT;
        pad_to(writer, alignment);
        Bytes kept = {arena_copy(arena, checksum.bytes, CHECKSUM_BYTES, 1), CHECKSUM_BYTES};
        PUSH(arena, writer->pfx.blocks, (PfxBlock){writer->size, (int64_t)contents.size, kept});
        append(writer, contents.data, contents.size);
        pad_to(writer, alignment);
        *slot = arena_copy(arena, &writer->pfx.blocks.count, 1, sizeof(int));
    }
    return *(int *)*slot;
}

static int add_text(PfxWriter *writer, const char *text) {
    return add_block(writer, (Bytes){(const uint8_t *)text, strlen(text)});
}

static PfxTensor add_tensor(PfxWriter *writer, const char *name, const Tensor *dense) {
    Bytes contents = {dense->data, tensor_bytes(dense)};
    return (PfxTensor){string_copy(writer->arena, name),
                       bytes_are_zero(contents) ? 0 : add_block(writer, contents), *dense};
}

static PfxTensor add_weight(PfxWriter *writer, const PlanBuffer *buffer) {
    Arena *staging = arena_new(writer->arena);
    Tensor packed = weight_shape(buffer);
    packed.data = arena_pages(staging, tensor_bytes(&packed));
    weight_pack(buffer, packed.data);
    PfxTensor stored = add_tensor(writer, NULL, &packed);
    arena_free(staging);
    return stored;
}

/* Where the architecture decides, the driver is only for people, and may name a compiler's path. */
static const char *driver_of(Arena *arena, const Device *device) {
    if (!device_has_portable_binaries(device)) {
        return string_copy(arena, device->info.driver);
    }
    Text text = {.arena = arena};
    for (const char *word = device->info.driver; *word;) {
        const char *end = word + 1 + strcspn(word + 1, " ");
        const char *slash = memrchr(word, '/', (size_t)(end - word));
        text_printf(&text, "%s", slash && *word == ' ' ? " " : "");
        word = slash ? slash + 1 : word;
        text_append(&text, word, (size_t)(end - word));
        word = end;
    }
    return text_string(&text);
}

void pfx_add_target(PfxWriter *writer, const Device *device, const Plan *plan, Bytes binary) {
    Arena *arena = writer->arena;
    const pf_device_info *info = &device->info;
    PfxTarget target = {.name = string_copy(arena, device->name),
                        .backend = string_copy(arena, device->backend.name),
                        .device = string_copy(arena, info->name),
                        .driver = driver_of(arena, device),
                        .architecture = string_copy(arena, info->target),
                        .instruction_set = host_instruction_set(arena, info),
                        .kind = info->kind,
                        .vector_bytes = info->vector_bytes,
                        .wave_size = info->wave_size,
                        .matrix_unit = info->matrix_unit,
                        .plan = *plan_copy(arena, plan)};
    plan_verify(arena, &target.plan); /* never write what could not be read */
    EACH(buffer, plan->buffers)
        if (buffer_is_weight(buffer)) {
            PUSH(arena, target.weights, add_weight(writer, buffer));
        }
    if (info->dialect) {
        target.source = add_text(writer, print_kernels_with_origins(arena, plan, info->dialect));
    }
    target.binary = add_block(writer, binary);
    PUSH(arena, writer->pfx.targets, target);
}

void pfx_add_sample(PfxWriter *writer, const char *name, const Tensor *dense) {
    PUSH(writer->arena, writer->pfx.samples, add_tensor(writer, name, dense));
}

void pfx_end_program(PfxWriter *writer, const char *name, Names weights, const char *tag,
                     const char *summary, const char *json) {
    Pfx *pfx = &writer->pfx;
    pfx->name = name;
    pfx->weight_names = weights;
    pfx->tag = tag;
    pfx->summary = add_text(writer, summary);
    pfx->json = add_text(writer, json);
    PUSH(writer->arena, writer->programs, *pfx);
    *pfx = (Pfx){.producer = pfx->producer, .blocks = pfx->blocks};
}

int64_t pfx_commit(PfxWriter *writer) {
    Pfx *first = writer->programs.items;
    first->blocks = writer->pfx.blocks;
    first->others.items = first + 1;
    first->others.count = writer->programs.count - 1;
    Bytes index = record_write(writer->arena, &index_serializer, first);
    Checksum checksum = checksum_of(index);
    int64_t offset = writer->size;
    append(writer, index.data, index.size);
    append_number(writer, (uint64_t)offset, OFFSET_BYTES);
    append(writer, checksum.bytes, CHECKSUM_BYTES);
    append(writer, PFX_MAGIC, MAGIC_BYTES);
    file_commit(writer->file);
    return writer->size;
}
