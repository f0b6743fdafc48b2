/* What `inspect` shows of a .pfx: the model as it was described when compiled, and each target. */
#include "base/printable.h"
#include "inspect/plan/reports.h"

#include <inttypes.h>

static void append_block(Text *text, const Pfx *pfx, int block) {
    Bytes contents = pfx_block(pfx, block);
    if (contents.size) {
        text_append(text, contents.data, contents.size);
    }
}

static int64_t weight_bytes(const Pfx *pfx, const PfxTarget *target) {
    uint64_t bytes = 0;
    EACH(weight, target->weights)
        bytes += pfx_block(pfx, weight->block).size;
    return (int64_t)bytes;
}

static const char *title_of(Arena *arena, const PfxTarget *target) {
    return printable(
        arena, string_printf(arena, "%s (%s; %s)", target->name, target->device, target->driver));
}

static void summarise(Text *text, const Pfx *pfx) {
    append_block(text, pfx, pfx->summary);
    text_printf(text, "targets, compiled by Portfire %s into %.2f MB\n",
                printable(text->arena, pfx->producer), (double)pfx->file.size / 1e6);
    EACH(target, pfx->targets)
        text_printf(text, "  %s\n    %d kernels in %.2f MB, and %.2f MB of packed weights\n",
                    title_of(text->arena, target), target->plan.kernels.count,
                    (double)pfx_block(pfx, target->binary).size / 1e6,
                    (double)weight_bytes(pfx, target) / 1e6);
    EACH(skipped, pfx->skipped)
        text_printf(text, "  %s\n    cannot be read: %s\n", skipped->name,
                    printable(text->arena, skipped->reason));
}

static void put_string(Text *text, const char *before, const char *key, const char *value) {
    text_printf(text, "%s\"%s\": ", before, key);
    json_quote(text, value);
}

/* The model's object, with two more keys. */
static void describe_as_json(Text *text, const Pfx *pfx) {
    Text model = {.arena = text->arena};
    append_block(&model, pfx, pfx->json);
    if (string_ends_with(text_string(&model), "}\n")) {
        text_append(text, model.data, model.length - 2);
    }
    put_string(text, text->length ? ",\n" : "{", "compiled_by", pfx->producer);
    text_printf(text, ",\n\"targets\": [");
    EACH(target, pfx->targets) {
        put_string(text, target == pfx->targets.items ? "\n {" : ",\n {", "name", target->name);
        put_string(text, ", ", "device", target->device);
        put_string(text, ", ", "driver", target->driver);
        text_printf(text,
                    ", \"kernels\": %d, \"binary_bytes\": %zu, \"weight_bytes\": %" PRId64 "}",
                    target->plan.kernels.count, pfx_block(pfx, target->binary).size,
                    weight_bytes(pfx, target));
    }
    text_printf(text, "]}\n");
}

static void show_targets(Text *text, const Pfx *pfx, pf_view view) {
    EACH(target, pfx->targets) {
        text_printf(text, "%s%sfor %s\n", target == pfx->targets.items ? "" : "\n",
                    view == PF_VIEW_SOURCE ? "// " : "", title_of(text->arena, target));
        if (view == PF_VIEW_KERNELS) {
            report_kernels(text, &target->plan, NULL, NULL);
        } else if (view == PF_VIEW_KERNEL_IR) {
            report_kernel_ir(text, &target->plan);
        } else if (target->source) {
            append_block(text, pfx, target->source);
        } else {
            text_printf(text, "// It takes the kernel IR, so there is no source to show.\n");
        }
    }
}

void report_pfx(Text *text, const Pfx *pfx, pf_view view) {
    switch (view) {
    case PF_VIEW_SUMMARY: summarise(text, pfx); break;
    case PF_VIEW_JSON: describe_as_json(text, pfx); break;
    case PF_VIEW_KERNELS:
    case PF_VIEW_KERNEL_IR:
    case PF_VIEW_SOURCE: show_targets(text, pfx, view); break;
    case PF_VIEW_GRAPH:
    case PF_VIEW_STAGES:
    case PF_VIEW_DOT: fail_without_graph();
    default: fail(PF_USAGE, "a model has no view %d", (int)view);
    }
}
