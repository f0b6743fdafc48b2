/* The two changes that source needs for the host. Both rely on the printer's regular output. */
#include "simulator.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_LOOPS = 5 };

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

/* Numbers the places of accesses. Each turn of an unrolled loop is a place of its own, as it is in
 * machine code, so that lanes which skip a turn do not fall out of step. */
typedef struct SiteNumbers {
    int count, depth;
    struct {
        int indent;
        long variable;
    } loops[MOST_LOOPS];
} SiteNumbers;

static void follow_loops(SiteNumbers *sites, const char *line) {
    const int indent = (int)strspn(line, " ");
    while (sites->depth && sites->loops[sites->depth - 1].indent >= indent) {
        sites->depth--;
    }
    static const char pragma[] = "_Pragma(\"unroll\")\n";
    if (starts_with(line + indent, "for (") && starts_with(line - strlen(pragma), pragma) &&
        sites->depth < MOST_LOOPS) {
        sites->loops[sites->depth].indent = indent;
        sites->loops[sites->depth++].variable =
            strtol(strstr(line, " at") + strlen(" at"), NULL, 10);
    }
}

static void put_site(FILE *out, SiteNumbers *sites) {
    fprintf(out, "%d", ++sites->count);
    for (int i = 0; i < sites->depth; i++) {
        fprintf(out, " + ((long)at%ld << %d)", sites->loops[i].variable, 20 + 8 * i);
    }
}

/* An access is "m3[" or "m3 + ". A declaration is told from it by its attribute. */
static const char *put_memory(FILE *out, const char *name, SiteNumbers *sites) {
    const int length = 1 + (int)strspn(name + 1, "0123456789");
    const char *after = name + length;
    const bool is_scalar = *after == '[' && !starts_with(strchr(after, ']'), "] __attribute__");
    if (is_scalar || starts_with(after, " + ")) {
        const bool writes = starts_with(name - 3, "*)(") || starts_with(name - 6, "async(");
        fprintf(out, "counted(%.*s, ", length, name);
        put_site(out, sites);
        fprintf(out, ", %d, %d)", is_scalar ? 0 : vector_bytes(name), writes);
    } else {
        fwrite(name, 1, (size_t)length, out);
    }
    return after;
}

void rewrite_source(FILE *out, const char *source) {
    const bool counts = counts_path() != NULL;
    SiteNumbers sites = {0};
    for (const char *at = source; *at;) {
        if (at > source && at[-1] == '\n') {
            follow_loops(&sites, at);
        }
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
