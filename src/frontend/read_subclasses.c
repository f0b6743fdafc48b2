/* Weights that are tensor subclasses, such as torchao's quantised ones.
 *
 * Export has already traced the subclass's own code, so the graph only takes the plain tensors out
 * of it. Each of those becomes a constant of the program, and the subclass itself vanishes. */
#include "frontend/damage.h"
#include "frontend/reader.h"

bool is_inner_tensor_access(const char *target) {
    return string_equal(target, "export.access_subclass_inner_tensor.default");
}

void read_inner_tensor(const Scope *scope, const Json *node) {
    Program *program = scope->reader->program;
    const Json *inputs = json_get(node, "inputs");
    const ValueRecord *outer = scope_find(scope, json_get(json_at(inputs, 0), "arg"));
    const char *attribute =
        json_string(scope->scratch, json_get(json_get(json_at(inputs, 1), "arg"), "as_string"));
    if (!outer || !outer->subclass) {
        fail(PF_UNSUPPORTED, "only a weight can be a tensor subclass; pass its plain tensors");
    }
    ValueRecord *record = scope_find(scope, json_at(json_get(node, "outputs"), 0));
    const Pickle *inner = pickle_item(outer->subclass->attributes, (Subscript){attribute});
    if (!record || record->value || record->subclass || !inner ||
        (inner->kind != PICKLE_TENSOR && inner->kind != PICKLE_SUBCLASS)) {
        fail_damaged("the weight %s has no tensor called %.100s", outer->name, attribute);
    }
    if (inner->kind == PICKLE_SUBCLASS) {
        record->subclass = inner;
        return;
    }
    const Tensor *data = arena_copy(program->arena, &inner->stored->tensor, 1, sizeof(Tensor));
    const Shape shape = shape_of_tensor(data);
    const Value recorded = read_input_type(scope, record, UNKNOWNS_FAIL);
    if (recorded.dtype != data->dtype || !shape_same(&recorded.shape, &shape)) {
        fail_damaged("%.100s of the weight %s is not stored with the type that the graph takes",
                     attribute, outer->name);
    }
    record->value = graph_add_constant(
        program->graph, string_printf(scope->scratch, "%s_%s", outer->name, attribute), data);
    const EagerLayout layout = layout_in_storage(data, inner->stored->storage);
    record->value->layout = arena_copy(program->arena, &layout, 1, sizeof layout);
}
