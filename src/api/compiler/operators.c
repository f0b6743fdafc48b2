/* Registering custom operators. */
#include "api/runtime/call.h"
#include "ir/custom.h"
#include "runtime/plugins.h"

#include <portfire/operator.h>

static void register_operator(Arena *arena, void *data) {
    const pf_operator *definition = data;
    NEED(definition);
    pf_operator given;
    read_sized(&given, sizeof given, definition, "pf_operator");
    NEED(given.schema);
    NEED(given.kernel);
    custom_op_register(arena, given.schema, given.kernel, given.row_dims);
}

pf_error *pf_register_operator(const pf_operator *definition) {
    return api_create(register_operator, (void *)definition);
}

static void register_from_plugins(Arena *scratch, void *options) {
    const Plugins plugins = plugins_load(scratch, read_options(options).plugins);
    /* Backwards, so that the plugin that is named first has the last word. */
    for (int i = plugins.count - 1; i >= 0; i--) {
        const Plugin *plugin = &plugins.items[i];
        Context context;
        context_enter(&context, "the plugin", plugin->path);
        for (int32_t k = 0; plugin->operator_at && plugin->operator_at(k); k++) {
            pf_error *error = pf_register_operator(plugin->operator_at(k));
            if (error) {
                fail_with(error);
            }
        }
        context_leave(&context);
    }
}

pf_error *pf_register_plugin_operators(const pf_options *options) {
    return api_call_with_scratch(register_from_plugins, (void *)options);
}
