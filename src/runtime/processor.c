#include "runtime/processor.h"

#include <sys/utsname.h>

#ifdef __x86_64__
#include <cpuid.h>

static void print_extensions(Text *text) {
    enum { EAX, EBX, ECX, EDX };
    /* The masks keep the instructions that compilers use. Other bits change with microcode. */
    static const struct {
        unsigned leaf, subleaf, word, mask;
    } words[] = {{1, 0, ECX, 0x7ed81203},         {7, 0, EBX, 0xf1af0128}, {7, 0, ECX, 0x00005f42},
                 {7, 0, EDX, 0x03c0010c},         {7, 1, EAX, 0x00a000b7}, {7, 1, EDX, 0x00280530},
                 {0x80000001, 0, ECX, 0x00210961}};
    bool has_xgetbv = false;
    for (int i = 0; i < COUNT_OF(words); i++) {
        unsigned found[4] = {0};
        (void)__get_cpuid_count(words[i].leaf, words[i].subleaf, &found[EAX], &found[EBX],
                                &found[ECX], &found[EDX]);
        text_printf(text, " %x", found[words[i].word] & words[i].mask);
        has_xgetbv |= words[i].leaf == 1 && (found[ECX] & bit_OSXSAVE);
    }
    unsigned enabled = 0; /* the vector registers that the system saves */
    if (has_xgetbv) {
        __asm__("xgetbv" : "=a"(enabled) : "c"(0) : "edx");
    }
    text_printf(text, " %x", enabled & 0xe6);
}
#else
#include <sys/auxv.h>

static void print_extensions(Text *text) {
    text_printf(text, " %lx %lx", getauxval(AT_HWCAP), getauxval(AT_HWCAP2));
}
#endif

const char *host_instruction_set(Arena *arena, const pf_device_info *device) {
    if (device->kind != PF_DEVICE_CPU) {
        return "";
    }
    struct utsname system = {0};
    (void)uname(&system);
    Text text = {.arena = arena};
    text_printf(&text, "%s", system.machine);
    print_extensions(&text);
    return text_string(&text);
}
