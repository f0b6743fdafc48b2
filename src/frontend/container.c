#include "frontend/container.h"

#include "frontend/cursor.h"
#include "frontend/damage.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define HOW_TO_EXPORT "torch.export.save(torch.export.export(model, args), path)"
#define FIRST_LAYOUT_PROGRAM "serialized_exported_program.json"

static _Noreturn void fail_not_archive(const char *what) {
    fail(PF_BAD_INPUT, "this is %s, not an exported program; make one with " HOW_TO_EXPORT, what);
}

static _Noreturn void explain_non_zip(Bytes bytes) {
    if (!bytes.size) {
        fail_not_archive("an empty file");
    }
    if (bytes_start_with(bytes, "version https://git-lfs")) {
        fail(PF_BAD_INPUT, "this is a Git LFS pointer; fetch the model with `git lfs pull`");
    }
    if (bytes_start_with(bytes, "\x80\x02\x8a\x0a")) {
        fail_not_archive("a file of torch.save");
    }
    if (bytes.size > 8 && bytes.data[8] == '{' && !bytes.data[7]) {
        fail_not_archive("a safetensors file");
    }
    fail(PF_BAD_INPUT, "this is not a zip file, as every .pt2 archive is; make one with %s",
         HOW_TO_EXPORT);
}

static _Noreturn void explain_other_zip(const Zip *zip) {
    if (zip_folder_of(zip, "constants.pkl")) {
        fail_not_archive("a TorchScript file");
    }
    fail_not_archive(zip_folder_of(zip, "data.pkl") ? "a file of torch.save"
                                                    : "a zip of other files");
}

static _Noreturn void explain_no_program(const Zip *zip) {
    EACH(member, zip->members) {
        if (strstr(member->name, "data/aotinductor/")) {
            fail_not_archive("an AOTInductor package of compiled code");
        }
    }
    fail(PF_BAD_INPUT, "the archive holds no program, which is what torch.export.save leaves "
                       "when it fails; mend the error that it raised, and save again");
}

/* The folder of the layouts since release 2.8; NULL for the one before, which has one program. */
static const char *find_top(const Zip *zip) {
    const char *top = zip_folder_of(zip, "archive_format");
    const char *first_top = zip_folder_of(zip, FIRST_LAYOUT_PROGRAM);
    if (first_top && (!top || strlen(first_top) < strlen(top))) {
        return NULL;
    }
    if (!top) {
        explain_other_zip(zip);
    }
    return top;
}

static Names list_programs(Arena *arena, const Zip *zip, const char *top) {
    Names names = {0};
    if (!top || zip_find(zip, top, "models/model.json")) {
        PUSH(arena, names, "model");
    }
    const char *folder = top ? string_printf(zip->arena, "%smodels/", top) : NULL;
    EACH(member, zip->members) {
        if (!folder || !string_starts_with(member->name, folder) ||
            !string_ends_with(member->name, ".json") ||
            map_get_name(&zip->by_name, member->name) != member) {
            continue;
        }
        const char *file = member->name + strlen(folder);
        if (!string_equal(file, "model.json")) {
            PUSH(arena, names,
                 string_printf(arena, "%.*s", (int)(strlen(file) - strlen(".json")), file));
        }
    }
    if (!names.count) {
        explain_no_program(zip);
    }
    return names;
}

static Zip *open_source(Arena *arena, const ArchiveSource *source) {
    if (source->members) {
        return zip_of_members(arena, source->members, source->member_count);
    }
    if (!zip_has_signature(source->bytes)) {
        explain_non_zip(source->bytes);
    }
    return zip_open(arena, source->bytes, source->mapped);
}

Names archive_program_names(Arena *arena, const ArchiveSource *source) {
    Arena *scratch = arena_for_file(arena, source->bytes.size);
    const Zip *zip = open_source(scratch, source);
    const Names names = list_programs(arena, zip, find_top(zip));
    arena_free(scratch);
    return names;
}

typedef struct Keeping {
    Zip zip; /* a copy, with an arena of its own */
    const char *top;
    Map seen;
    KeptMembers kept;
} Keeping;

static const ZipMember *keep(Keeping *keeping, const char *name) {
    const ZipMember *member = zip_find(&keeping->zip, keeping->top, name);
    if (member && !map_get_name(&keeping->seen, name)) {
        map_put_name(&keeping->seen, name, keeping);
        PUSH(keeping->zip.arena, keeping->kept, (KeptMember){name, member});
    }
    return member;
}

static void keep_store(Keeping *keeping, const char *program, const char *kind) {
    Arena *arena = keeping->zip.arena;
    keep(keeping, string_printf(arena, "data/%s/%s.pt", kind, program));
    const ZipMember *config =
        keep(keeping, string_printf(arena, "data/%s/%s_%s_config.json", kind, program, kind));
    const Json *json =
        config ? json_parse(arena, zip_read_into(arena, &keeping->zip, config)) : NULL;
    EACH_JSON(entry, json ? json_get(json, "config") : NULL) {
        const char *file = json_string(arena, json_get(entry, "path_name"));
        keep(keeping, string_printf(arena, "data/%s/%s", kind, file));
    }
}

/* Such as the code that AOTInductor packages beside a program. */
static bool is_foreign(const char *name) {
    return string_starts_with(name, "data/") && !string_ends_with(name, "/") &&
           !string_starts_with(name, "data/weights/") &&
           !string_starts_with(name, "data/constants/") &&
           !string_starts_with(name, "data/sample_inputs/");
}

KeptMembers container_other_programs(Arena *arena, const Zip *zip, const char *name) {
    Keeping keeping = {*zip, .seen = {.arena = arena}};
    keeping.zip.arena = arena;
    keeping.top = find_top(&keeping.zip);
    const Names names = list_programs(arena, &keeping.zip, keeping.top);
    EACH(other, names) {
        if (!string_equal(*other, name)) {
            keep(&keeping, string_printf(arena, "models/%s.json", *other));
            keep(&keeping, string_printf(arena, "data/sample_inputs/%s.pt", *other));
            keep_store(&keeping, *other, "weights");
            keep_store(&keeping, *other, "constants");
        }
    }
    EACH(member, zip->members) {
        if (keeping.top && string_starts_with(member->name, keeping.top) &&
            is_foreign(member->name + strlen(keeping.top))) {
            keep(&keeping, member->name + strlen(keeping.top));
        }
    }
    return keeping.kept;
}

static const Pickle *load_pickle(const Zip *zip, ZipMember *member) {
    Context context;
    context_enter(&context, NULL, member->name);
    const Pickle *pickle =
        pickle_load(zip->arena, zip_read_unchecked(zip, member), zip_is_mapped(zip, member));
    context_leave(&context);
    return pickle;
}

static TensorStore open_pickled_store(const Zip *zip, ZipMember *member) {
    return (TensorStore){.pickled = member->size ? load_pickle(zip, member) : NULL};
}

static TensorStore open_store(Arena *scratch, const Zip *zip, const char *top, const char *model,
                              const char *kind) {
    const char *folder = string_printf(scratch, "%sdata/%s/", top, kind);
    ZipMember *pickled = zip_find(zip, folder, string_printf(scratch, "%s.pt", model));
    if (pickled) {
        return open_pickled_store(zip, pickled);
    }
    TensorStore store = {.folder = folder, .entries = {.arena = scratch}};
    ZipMember *config =
        zip_get(zip, folder, string_printf(scratch, "%s_%s_config.json", model, kind));
    EACH_JSON(entry, json_get(json_parse(scratch, zip_read(zip, config)), "config")) {
        map_put_name(&store.entries, json_key(scratch, entry), (void *)entry);
    }
    return store;
}

void check_schema_version(int64_t major) {
    enum { SCHEMA_MAJOR = 8 };
    if (major != SCHEMA_MAJOR) {
        fail(PF_UNSUPPORTED,
             "the archive has schema version %" PRId64 ", and Portfire reads version %d; %s", major,
             SCHEMA_MAJOR,
             major < SCHEMA_MAJOR ? "export the model again with PyTorch 2.6 or later"
                                  : "update Portfire, or export with PyTorch 2.6 to 2.16");
    }
}

static Container open_first_layout(Zip *zip, const char *top) {
    ZipMember *version = zip_find(zip, top, "version"); /* older schemas lack other members */
    const char *digits = version ? bytes_string(zip->arena, zip_read(zip, version)) : "";
    if (isdigit((unsigned char)*digits)) {
        check_schema_version(strtoll(digits, NULL, 10));
    }
    return (Container){
        .zip = zip,
        .name = "model",
        .program = zip_get(zip, top, FIRST_LAYOUT_PROGRAM),
        .samples = zip_find(zip, top, "serialized_example_inputs.pt"),
        .extra_folder = string_printf(zip->arena, "%sextra_files/", top),
        .weights = open_pickled_store(zip, zip_get(zip, top, "serialized_state_dict.pt")),
        .constants = open_pickled_store(zip, zip_get(zip, top, "serialized_constants.pt"))};
}

Container container_open(Arena *arena, Arena *scratch, const ArchiveSource *source,
                         const char *name) {
    Zip *zip = open_source(arena, source);
    const char *top = find_top(zip);
    if (!top) {
        return open_first_layout(zip, zip_folder_of(zip, FIRST_LAYOUT_PROGRAM));
    }
    ZipMember *order = zip_find(zip, top, "byteorder");
    if (order && bytes_start_with(zip_read(zip, order), "big")) {
        fail(PF_UNSUPPORTED, "the archive is big-endian; export it on a little-endian machine");
    }
    const char *model = string_copy(arena, name ? name : list_programs(scratch, zip, top).items[0]);
    return (Container){
        .zip = zip,
        .name = model,
        .program = zip_get(zip, top, string_printf(scratch, "models/%s.json", model)),
        .samples = zip_find(zip, top, string_printf(scratch, "data/sample_inputs/%s.pt", model)),
        .extra_folder = string_printf(arena, "%sextra/", top),
        .weights = open_store(scratch, zip, top, model, "weights"),
        .constants = open_store(scratch, zip, top, model, "constants")};
}

void check_strided(const Json *layout) {
    static const char *const names[STRIDED_LAYOUT] = {
        "unknown", "sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc", "mkldnn"};
    int64_t number = json_int(layout);
    if (number != STRIDED_LAYOUT) {
        fail(PF_UNSUPPORTED, "the layout %s is not supported; export the model with dense tensors",
             names[number > 0 && number < STRIDED_LAYOUT ? number : 0]);
    }
}

static Pickle pickled_tensor(const Pickle *pickle) {
    if (pickle->kind != PICKLE_TENSOR && pickle->kind != PICKLE_SUBCLASS) {
        fail_damaged("what the archive stores for it is not a tensor");
    }
    return *pickle;
}

static int64_t fixed_extent(const Json *extent) {
    return json_int(json_get(extent, "as_int"));
}

static StoredTensor raw_tensor(const Zip *zip, ZipMember *member, const Json *meta) {
    check_strided(json_get(meta, "layout"));
    const Json *sizes = json_get(meta, "sizes"), *strides = json_get(meta, "strides");
    Tensor tensor = {.dtype = dtype_of_archive(json_int(json_get(meta, "dtype"))),
                     .rank = checked_rank(sizes->count),
                     .mapped = zip_is_mapped(zip, member)};
    bool empty = false;
    for (int d = 0; d < tensor.rank; d++) {
        tensor.sizes[d] = fixed_extent(json_at(sizes, d));
        tensor.strides[d] = fixed_extent(json_at(strides, d));
        empty |= !tensor.sizes[d];
    }
    if (!empty && !member->size) {
        fail_on_meta_device();
    }
    return stored_tensor(tensor, zip_read_unchecked(zip, member),
                         fixed_extent(json_get(meta, "storage_offset")));
}

Pickle container_tensor(Arena *scratch, const Container *container, const char *name) {
    const TensorStore *stores[] = {&container->weights, &container->constants};
    const Zip *zip = container->zip;
    for (int i = 0; i < COUNT_OF(stores); i++) {
        const Pickle *pickle = pickle_item(stores[i]->pickled, (Subscript){name});
        if (pickle) {
            return pickled_tensor(pickle);
        }
        const Json *entry = map_get_name(&stores[i]->entries, name);
        if (!entry) {
            continue;
        }
        const char *file = json_string(scratch, json_get(entry, "path_name"));
        ZipMember *member = zip_get(zip, stores[i]->folder, file);
        if (json_bool(json_get(entry, "use_pickle"))) {
            return pickled_tensor(load_pickle(zip, member));
        }
        const StoredTensor raw = raw_tensor(zip, member, json_get(entry, "tensor_meta"));
        return (Pickle){PICKLE_TENSOR, .stored = arena_copy(scratch, &raw, 1, sizeof raw)};
    }
    fail_damaged("the archive stores no data for it");
}
