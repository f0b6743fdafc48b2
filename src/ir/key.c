#include "ir/key.h"

#include <string.h>

void key_add_type(Text *key, const Value *value) {
    const char head[] = {(char)value->kind, (char)value->dtype, (char)value->shape.rank,
                         (char)value->on_host};
    text_append(key, head, sizeof head);
    text_append(key, value->shape.dims, (size_t)value->shape.rank * sizeof(Size));
    if (value->on_host) {
        text_append(key, &value->size, sizeof(Size));
    }
}

static void add(Text *key, const Arg *arg, bool by_type) {
    const char kind = (char)arg->kind;
    text_append(key, &kind, 1);
    switch (arg->kind) {
    case ARG_NONE:
    case ARG_LAYOUT: break;
    case ARG_VALUE:
        if (by_type) {
            key_add_type(key, arg->value);
        } else {
            text_append(key, &arg->value->id, sizeof(int));
        }
        break;
    case ARG_INT:
    case ARG_BOOL:
    case ARG_MEMORY_FORMAT: text_append(key, &arg->size, sizeof(Size)); break;
    case ARG_FLOAT: text_append(key, &arg->real, sizeof(double)); break;
    case ARG_COMPLEX: text_append(key, arg->parts, sizeof arg->parts); break;
    case ARG_STRING:
    case ARG_DEVICE: text_append(key, arg->string, strlen(arg->string) + 1); break;
    case ARG_DTYPE: text_append(key, &arg->dtype, sizeof(DType)); break;
    case ARG_GRAPH: text_append(key, (const void *)&arg->graph, sizeof(Graph *)); break;
    case ARG_INTS:
        text_append(key, &arg->ints.count, sizeof(int));
        text_append(key, arg->ints.items, (size_t)arg->ints.count * sizeof(Size));
        break;
    case ARG_LIST:
        text_append(key, &arg->list.count, sizeof(int));
        EACH(item, arg->list) {
            add(key, item, by_type);
        }
        break;
    }
}

void key_add_arg(Text *key, const Arg *arg) {
    add(key, arg, false);
}

void key_add_arg_type(Text *key, const Arg *arg) {
    add(key, arg, true);
}
