/* The two changes that source needs for the host. Both rely on the printer's regular output. */
#include "simulator.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* The instruction's text up to its first operand, as an identifier. Returns the end of the text. */
static const char *put_mnemonic(FILE *out, const char *text) {
    bool starts_word = true;
    fputs("asm", out);
    for (const char *at = text; !strchr("%{[\"", *at); at++) {
        const bool in_word = isalnum((unsigned char)*at) && at[-1] != '\\';
        if (in_word) {
            fprintf(out, starts_word ? "_%c" : "%c", *at);
        }
        starts_word = !in_word;
    }
    return strchr(text, '"');
}

/* asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h)); becomes asm_cvt_f32_f16((x), (h)); */
static const char *put_assembly(FILE *out, const char *statement) {
    const char *at = put_mnemonic(out, strchr(statement, '"') + 1) + 1;
    const char *end = strchr(at, '\n'), *separator = "";
    fputc('(', out);
    for (int depth = 0; at < end && depth >= 0; at++) {
        if (*at == '(' && depth++ == 0) {
            fputs(separator, out);
            separator = ", ";
        }
        if (depth > 0) {
            fputc(*at, out);
        }
        depth -= *at == ')';
    }
    fputc(')', out);
    return at;
}

/* The bytes of a vector whose type ends just before `end`, as in "u16x8>(" or "f32x4 *)(". Other
 * addresses, of copies and of rows of matrices, are of 16 bytes. */
static int vector_bytes(const char *end) {
    const char *at = end - strlen(starts_with(end - 2, ">(") ? ">(" : " *)(");
    while (isalnum((unsigned char)at[-1])) {
        at--;
    }
    char *rest = NULL;
    const long bits = strtol(at + 1, &rest, 10);
    return bits && *rest == 'x' ? (int)(bits / 8 * strtol(rest + 1, NULL, 10)) : 16;
}

/* An access is "m3[" or "m3 + ". A declaration is told from it by its attribute. */
static const char *put_memory(FILE *out, const char *name, int *sites) {
    const int length = 1 + (int)strspn(name + 1, "0123456789");
    const char *after = name + length;
    const bool is_scalar = *after == '[' && !starts_with(strchr(after, ']'), "] __attribute__");
    if (is_scalar || starts_with(after, " + ")) {
        const bool writes = starts_with(name - 3, "*)(") || starts_with(name - 6, "async(");
        fprintf(out, "counted(%.*s, %d, %d, %d)", length, name, (*sites)++,
                is_scalar ? 0 : vector_bytes(name), writes);
    } else {
        fwrite(name, 1, (size_t)length, out);
    }
    return after;
}

void rewrite_source(FILE *out, const char *source) {
    const bool counts = counts_path() != NULL;
    int sites = 0;
    for (const char *at = source; *at;) {
        const bool starts_word = at > source && !isalnum((unsigned char)at[-1]) && at[-1] != '_';
        if (starts_word && (starts_with(at, "asm(\"") || starts_with(at, "asm volatile(\""))) {
            at = put_assembly(out, at);
        } else if (starts_word && starts_with(at, "// ")) { /* comments hold the user's names */
            at += strcspn(at, "\n");
        } else if (counts && starts_word && *at == 'm' && isdigit((unsigned char)at[1])) {
            at = put_memory(out, at, &sites);
        } else {
            fputc(*at++, out);
        }
    }
}
