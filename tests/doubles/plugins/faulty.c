/* The example plugin with planted faults, for `portfire conform` to find.
 * The variable SOUND_PLUGIN names the example's file. FAULT changes them: with "abort" it crashes
 * at the first large grid; with "inexact" its float32 division is a unit off and loses subnormals;
 * and with "admitted" it does the same, but says so. */
#include <portfire/backend.h>

#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static pf_backend sound, faulty;
static pf_dialect dialect;

/* Wrong operations: an int16 shifts right without its sign, and a float32 keeps its own. */
enum { WRONG_SPELLINGS = 2 };
static pf_spelling spellings[64] = {{PF_OP_SHR, PF_INT16, 0, "(i16)((u16)$a >> $b)"},
                                    {PF_OP_FABS, PF_FLOAT32, 0, "$a"}};

static const pf_spelling inexact[] = {
    {PF_OP_DIV, PF_FLOAT32, 0,
     "{ f32 q = $a / $b; $r = q != 0 && q - q == 0 ? __builtin_nextafterf(q, 0) : q; }"},
    {PF_OP_NEXTAFTER, PF_FLOAT32, 0,
     "{ f32 q = __builtin_nextafterf($a, $b); $r = q > -0x1p-126F && q < 0x1p-126F ? q * 0 : q; "
     "}"}};

static bool has_fault(const char *name) {
    return getenv("FAULT") && strcmp(getenv("FAULT"), name) == 0;
}

static pf_status open_device(int32_t index, pf_backend_device **device, pf_device_info *info,
                             pf_report *report) {
    const pf_status status = sound.open(index, device, info, report);
    if (status == PF_OK) {
        if (has_fault("inexact") || has_fault("admitted")) {
            memcpy(spellings, inexact, sizeof inexact);
        }
        info->features |= has_fault("admitted") ? PF_APPROXIMATES_FLOAT32 | PF_FLUSHES_FLOAT32 : 0;
        dialect = *info->dialect;
        for (int i = 0; dialect.spellings[i].text; i++) {
            spellings[WRONG_SPELLINGS + i] = dialect.spellings[i];
        }
        dialect.spellings = spellings;
        info->dialect = &dialect;
    }
    return status;
}

/* A write past a buffer: a large grid gets a group too many. Every element is still right. */
static pf_status bind(pf_backend_device *device, pf_backend_module *module,
                      const pf_launch_arguments *arguments, pf_backend_launch **launch,
                      pf_report *report) {
    if (has_fault("abort") && arguments->groups > 1000) {
        abort();
    }
    pf_launch_arguments more = *arguments;
    more.groups += more.groups > 1000;
    return sound.bind(device, module, &more, launch, report);
}

const pf_backend *pf_backend_entry(uint32_t version) {
    void *library = dlopen(getenv("SOUND_PLUGIN"), RTLD_NOW | RTLD_LOCAL);
    void *address = library ? dlsym(library, "pf_backend_entry") : NULL;
    if (!address) {
        return NULL;
    }
    const pf_backend *(*entry)(uint32_t) = NULL;
    memcpy((void *)&entry, (const void *)&address, sizeof address);
    faulty = sound = *entry(version);
    faulty.name = "faulty";
    faulty.open = open_device;
    faulty.bind = bind;
    return &faulty;
}
