/* The listings of `portfire devices`. */
#include "kernel/matrix_forms.h"
#include "runtime/device.h"
#include "runtime/plugins.h"

#include <string.h>

static void print_device(Text *text, const Device *device) {
    static const char *const kinds[] = {"CPU", "GPU", "simulated"};
    const pf_device_info *info = &device->info;
    bool known = info->kind >= 0 && info->kind < COUNT_OF(kinds);
    text_printf(text, "%-10s %s%s: %s", device->name,
                info->features & PF_IS_INTEGRATED ? "integrated " : "",
                known ? kinds[info->kind] : "other", info->name);
    if (info->target[0]) {
        text_printf(text, " (%s)", info->target);
    }
    text_printf(text, "; %d compute units, %.1f GiB", info->compute_units,
                (double)info->memory_bytes / (1 << 30));
    if (info->kind == PF_DEVICE_CPU) {
        text_printf(text, ", %d-bit vectors", 8 * info->vector_bytes);
    } else {
        text_printf(text, ", waves of %d", info->wave_size);
    }
    text_printf(text, "%s; %s\n", has_matrix_instructions(info) ? ", matrix cores" : "",
                info->driver);
}

static void print_remarks(Text *text, const char *backend, DeviceCount found) {
    for (const char *line = found.remarks; line && *line;) {
        const int length = (int)strcspn(line, "\n");
        text_printf(text, "%-10s %s: %.*s\n", backend, found.count ? "note" : "none", length, line);
        line += length + (line[length] == '\n');
    }
}

void devices_print(Text *text, const pf_backend *const *backends) {
    Text absences = {.arena = text->arena};
    pf_report report;
    bool any = false;
    for (; *backends; backends++) {
        const char *name = (*backends)->name;
        const DeviceCount found = devices_count(text->arena, *backends);
        print_remarks(&absences, name, found);
        for (int index = 0; index < found.count; index++) {
            Device *device = device_try_open(text->arena, *backends, index, &report);
            if (!device) {
                text_printf(&absences, "%s:%d cannot be used: %s\n", name, index, report.text);
                continue;
            }
            print_device(text, device);
            arena_free(device->arena);
            any = true;
        }
    }
    if (!any) {
        fail(PF_SYSTEM, "there is no device to run on. %s.\n%.*s", device_install_advice,
             absences.length ? (int)absences.length - 1 : 0, text_string(&absences));
    }
    text_printf(text, "%s", text_string(&absences));
}

static void print_target(Text *text, const Device *device) {
    const pf_device_info *info = &device->info;
    text_printf(text, "%-19s waves of %d, %3d KiB of local memory, %-16s %s\n", device->name,
                info->wave_size, (int)(info->local_memory_bytes / 1024),
                has_matrix_instructions(info) ? "matrix cores;" : "no matrix cores;", info->driver);
}

void targets_print(Text *text, const pf_backend *const *backends) {
    Text missing = {.arena = text->arena};
    const char *first_reason = NULL;
    bool any_compiler = false;
    for (; *backends; backends++) {
        const pf_backend entries = backend_entries(*backends);
        for (int i = 0; entries.open_target && entries.target_name && entries.target_name(i); i++) {
            pf_report report;
            pf_status status = PF_OK;
            Device *device = device_try_open_target(text->arena, *backends, entries.target_name(i),
                                                    &status, &report);
            if (device) {
                any_compiler |= device->info.binary_suffix != NULL;
                print_target(text, device);
                arena_free(device->arena);
                continue;
            }
            text_printf(&missing, " %s:%s", entries.name, entries.target_name(i));
            first_reason = first_reason ? first_reason : string_copy(text->arena, report.text);
        }
    }
    if (first_reason) {
        text_printf(text, "No installed compiler builds for%s\n", text_string(&missing));
    }
    if (first_reason && !any_compiler) {
        text_printf(text, "%s\n", first_reason);
    }
}
