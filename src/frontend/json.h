/* JSON as Python writes it, bare NaN and Infinity included, indexed in place.
 *
 * An archive spends up to 2 kB of JSON on a node, and a library that builds a tree of decoded
 * strings needs seconds for a large graph. Here a value is a span of the text, decoded on demand.
 */
#ifndef FRONTEND_JSON_H
#define FRONTEND_JSON_H

#include "base/file.h"
#include "base/json_string.h"

/* Values lie in one array, each container before its contents. */
typedef struct Json {
    const char *text;
    uint32_t length;
    uint32_t extent;   /* entries in the array: itself and all inside it */
    uint32_t key_back; /* how far before `text` its key starts, if it is an object's member */
    int count;         /* of a container's items */
} Json;

/* The text must outlive the result. */
const Json *json_parse(Arena *arena, Bytes text);
const Json *json_parse_string(Arena *arena, const char *text);
/* Parsing leaves the spelling of words, numbers and strings to whoever reads them. This checks all.
 */
void json_check(Arena *arena, const Json *json);

/* Runs over an array's items or an object's members; over nothing for NULL or any other value. */
#define EACH_JSON(item, container)                                                                 \
    for (const Json *item##_in = (container), *(item) = item##_in ? item##_in + 1 : NULL;          \
         (item) && (item) < item##_in + item##_in->extent; (item) += (item)->extent)

bool json_is_string(const Json *json);
bool json_has_key(const Json *member, const char *key);
/* NULL if the member is absent or null, or `object` is NULL. */
const Json *json_find(const Json *object, const char *key);

/* The rest fail with PF_BAD_INPUT if the value is not what they need. */
const Json *json_get(const Json *object, const char *key);
const Json *json_at(const Json *array, int index);
/* The member of an object that has exactly one: how archives write a union. */
const Json *json_variant(const Json *object);
bool json_bool(const Json *json);
int64_t json_int(const Json *json);
/* False for an integer beyond int64. */
bool json_fits_int(const Json *json, int64_t *value);
/* Also takes "NaN", "Infinity" and "-Infinity" in quotes. */
double json_real(const Json *json);
/* UTF-8, extended so that json_print_string can restore U+0000 and lone surrogates. */
const char *json_string(Arena *arena, const Json *json);
const char *json_key(Arena *arena, const Json *member);
/* The value's own text; NULL for NULL. */
const char *json_source(Arena *arena, const Json *json);

/* Infinities and NaN go in quotes. */
void json_print_real(Text *text, double value);
/* Prints a comma, unless the text is empty or has just opened a container. */
void json_separate(Text *text);
/* Separates, and prints "key": */
void json_print_key(Text *text, const char *key);

#endif
