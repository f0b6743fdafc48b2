/* One kernel for a whole module. PoCL optimises, links and loads each kernel by itself, which takes
 * as long as compiling its code; and a chain of launches needs functions that it can call. */
#include "backends/opencl/chain.h"
#include "base/cores.h"
#include "base/setting.h"
#include "base/text.h"

#include <dlfcn.h>
#include <string.h>

/* OpenCL C has no pointers to functions. A second name for the module's function gives its address,
 * and a jump calls the host's. The direct call never runs: it makes PoCL keep the function. */
static const char entry_kernel[] =
    "extern __constant char run_groups_code __asm__(\"run_groups\");\n"
    "__attribute__((naked, noinline)) void call_host(long data, long run, long host)\n"
    "{ __asm__(\"jmp *%rdx\"); }\n"
    "__kernel void " ENTRY_KERNEL "(long host, long data)\n{\n"
    "    if (host) call_host(data, (long)&run_groups_code, host);\n"
    "    else run_groups(data, (__global const long *)data, data, data);\n}\n";

static void print_case(Text *text, int number, const pf_kernel *kernel) {
    text_printf(text, "        case %d: ", number);
    if (kernel->group_size > 1) {
        text_printf(text, "PLAIN_LOOP for (long t = 0; t < %d; t++) ", kernel->group_size);
    }
    text_printf(text, "%s_body(", kernel->name);
    int position = 0;
    for (int i = 0; i < kernel->memory_count; i++) {
        if (kernel->memories[i].space == PF_SPACE_GLOBAL) {
            text_printf(text, "(__global void *)a[%d], ", position++);
        }
    }
    for (int i = 0; i < kernel->scalar_count; i++) {
        text_printf(text, "a[%d], ", position++);
    }
    text_printf(text, "group, %s); break;\n", kernel->group_size > 1 ? "t" : "0");
}

const char *source_with_entry(Arena *arena, const pf_module_source *source) {
    Text text = {.arena = arena}, cases = {.arena = arena};
    const char *rest = source->text;
    for (int i = 0; i < source->kernel_count; i++) {
        const pf_kernel *kernel = source->kernels[i];
        const char *body = strstr(rest, string_printf(arena, "static void %s_body(", kernel->name));
        const char *caller = body ? strstr(body, "\n__kernel ") : NULL;
        const char *end = caller ? strstr(caller, "\n}\n") : NULL;
        if (end) {
            text_append(&text, rest, (size_t)(caller - rest));
            rest = end + strlen("\n}");
            print_case(&cases, i, kernel);
        }
    }
    if (!cases.length) {
        return source->text;
    }
    text_printf(
        &text,
        "%s\n__attribute__((noinline))\n"
        "void run_groups(long kernel_number, __global const long *a, long group, long end)\n"
        "{\n    PLAIN_LOOP for (; group < end; group++) switch (kernel_number) {\n"
        "%s    }\n}\n%s",
        rest, text_string(&cases), entry_kernel);
    return text_string(&text);
}

cl_int enqueue_entry(const OpenCLDevice *device, cl_kernel entry, size_t groups,
                     void (*host)(void *data, RunGroups *run), void *data) {
    const OpenCL *cl = &device->cl;
    const size_t one = 1;
    cl_int code = cl->SetKernelArg(entry, 0, sizeof host, (const void *)&host);
    code = code ? code : cl->SetKernelArg(entry, 1, sizeof data, (const void *)&data);
    return code ? code
                : cl->EnqueueNDRangeKernel(device->queue, entry, 1, NULL, &groups, &one, 0, NULL,
                                           NULL);
}

/* What one of PoCL's threads finds out inside an entry kernel. */
typedef struct EntryFacts {
    union {
        RunGroups *run;
        void *address;
    };
    void *library;
    int cores;
} EntryFacts;

static void note_facts(void *data, RunGroups *run) {
    EntryFacts *facts = data;
    facts->run = run;
    /* PoCL may unload a kernel's library as soon as that kernel has ended. */
    Dl_info info;
    if (dladdr(facts->address, &info)) {
        facts->library = dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    }
    /* With POCL_AFFINITY=1, each of PoCL's threads is bound to a core of its own. */
    facts->cores =
        string_equal(setting("POCL_AFFINITY"), "1") ? cores_in_quota("") : cores_usable();
}

static void close_library(void *data) {
    const EntryFacts *facts = data;
    if (facts->library) {
        (void)dlclose(facts->library);
    }
}

RunGroups *entry_function(Arena *arena, OpenCLDevice *device, cl_kernel entry) {
    EntryFacts *facts = NEW(arena, EntryFacts);
    arena_defer(arena, close_library, facts);
    chain_break(device);
    opencl_check(enqueue_entry(device, entry, 1, note_facts, facts), "clEnqueueNDRangeKernel");
    opencl_check(chain_end(device), "clFinish");
    if (!facts->library) {
        fail(PF_SYSTEM, "PoCL did not load the compiled kernels");
    }
    chain_limit_threads(device->chain, facts->cores);
    return facts->run;
}
