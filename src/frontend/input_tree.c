#include "frontend/input_tree.h"

#include "frontend/damage.h"

#include <inttypes.h>

typedef struct TreeParser {
    Arena *arena;
    const Json *tuples;
    int leaf_count;
} TreeParser;

static void name_fields(Arena *arena, InputTree *tree, const Json *names) {
    int i = 0;
    EACH_JSON(name, names) {
        if (i < tree->count) {
            tree->items[i++].field = json_string(arena, name);
        }
    }
}

static void name_keys(Arena *arena, InputTree *tree, const Json *keys) {
    int i = 0;
    EACH_JSON(key, keys) {
        if (i == tree->count) {
            return;
        }
        Subscript *own = &tree->items[i++].key;
        if (json_is_string(key)) {
            own->name = json_string(arena, key);
        } else if (*key->text >= '0' && *key->text <= '9') {
            own->index = json_int(key);
        } else {
            own->name = json_source(arena, key);
        }
    }
}

/* The context is a dict's keys, a dataclass's [fields, fields that are None], or a named tuple's
 * class. That of any other container does not matter. */
static void name_items(const TreeParser *p, InputTree *tree, const Json *context) {
    if (!context || !json_is_string(context)) {
        name_keys(p->arena, tree, json_find(context, "dict_context"));
        return;
    }
    const char *text = json_string(p->arena, context);
    if (string_starts_with(text, "[[")) {
        name_fields(p->arena, tree, json_at(json_parse_string(p->arena, text), 0));
    } else if (string_starts_with(text, "[")) {
        name_keys(p->arena, tree, json_parse_string(p->arena, text));
    } else {
        name_fields(p->arena, tree, json_find(json_find(p->tuples, text), "field_names"));
    }
}

static void parse_tree(TreeParser *p, InputTree *tree, const Json *spec) {
    tree->leaf = json_find(spec, "type") ? -1 : p->leaf_count++;
    if (tree->leaf >= 0) {
        return;
    }
    const Json *children = json_get(spec, "children_spec");
    tree->items = NEW_ARRAY(p->arena, InputTree, children->count);
    EACH_JSON(child, children) {
        InputTree *item = &tree->items[tree->count];
        item->key.index = tree->count++;
        parse_tree(p, item, child);
    }
    name_items(p, tree, json_find(spec, "context"));
}

const InputTree *input_tree_parse(Arena *arena, const Json *signature, const Json *tuples,
                                  int *leaf_count) {
    TreeParser p = {arena, tuples};
    InputTree *tree = NEW(arena, InputTree);
    const Json *spec = json_parse_string(arena, json_string(arena, json_get(signature, "in_spec")));
    parse_tree(&p, tree, json_at(spec, 1));
    if (tree->count != 2) {
        fail_damaged("the inputs are not nested as (args, kwargs)");
    }
    name_fields(arena, &tree->items[0], json_find(signature, "forward_arg_names"));
    *leaf_count = p.leaf_count;
    return tree;
}

static const InputTree *find_item(const InputTree *tree, Subscript step) {
    EACH(item, *tree) {
        if (step.name
                ? string_equal(step.name, item->key.name) || string_equal(step.name, item->field)
                : !item->key.name && item->key.index == step.index) {
            return item;
        }
    }
    return NULL;
}

static const InputTree *find_parameter(Arena *scratch, const InputTree *tree, const Subscript *path,
                                       int length, int *used) {
    const InputTree *args = &tree->items[0], *kwargs = &tree->items[1];
    const InputTree *found = find_item(args, path[0]);
    found = found ? found : find_item(kwargs, path[0]);
    *used = found ? 1 : 2;
    if (found || length < 2 || !path[0].name) {
        return found;
    }
    /* The path starts at **kwargs, or at *args, whose items are recorded as args_0 and so on. */
    if (path[1].name) {
        return find_item(kwargs, path[1]);
    }
    const char *name = string_printf(scratch, "%s_%" PRId64, path[0].name, path[1].index);
    return find_item(args, (Subscript){name});
}

int input_tree_find(Arena *scratch, const InputTree *tree, const Subscript *path, int length,
                    int *used) {
    /* Strict export traces a wrapper that takes the leaves. */
    if (length >= 2 && string_equal(path[0].name, "flat_args") && !path[1].name) {
        *used = 2;
        return path[1].index >= 0 && path[1].index <= INT32_MAX ? (int)path[1].index : -1;
    }
    tree = find_parameter(scratch, tree, path, length, used);
    while (tree && tree->leaf < 0 && *used < length) {
        tree = find_item(tree, path[(*used)++]);
    }
    return tree ? tree->leaf : -1;
}
