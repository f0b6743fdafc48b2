#include "cli.h"

static pf_view chosen_view(const Arguments *arguments) {
    static const struct {
        Flag flag;
        pf_view view;
    } views[] = {{FLAG_JSON, PF_VIEW_JSON},     {FLAG_GRAPH, PF_VIEW_GRAPH},
                 {FLAG_STAGES, PF_VIEW_STAGES}, {FLAG_KERNELS, PF_VIEW_KERNELS},
                 {FLAG_IR, PF_VIEW_KERNEL_IR},  {FLAG_SOURCE, PF_VIEW_SOURCE},
                 {FLAG_DOT, PF_VIEW_DOT}};
    pf_view view = PF_VIEW_SUMMARY;
    for (size_t i = 0; i < sizeof views / sizeof *views; i++) {
        if (!flag_value(arguments, views[i].flag)) {
            continue;
        }
        if (view != PF_VIEW_SUMMARY) {
            quit_with_usage(
                arguments,
                "choose one of --json, --graph, --stages, --kernels, --ir, --source, --dot");
        }
        view = views[i].view;
    }
    return view;
}

static void inspect(const Arguments *arguments) {
    pf_view view = chosen_view(arguments);
    if (flag_value(arguments, FLAG_OPS)) {
        if (view != PF_VIEW_SUMMARY) {
            quit_with_usage(arguments, "--ops prints a plain list, and has no other view");
        }
        print_listing(arguments, PF_LIST_OPERATORS);
        return;
    }
    pf_options options = options_from(arguments);
    pf_model *model = load_model(arguments);
    char *text = NULL;
    check(pf_model_describe(model, view, &options, &text));
    print_report(text);
    pf_model_free(model);
}

const Command inspect_command = {
    "inspect",
    "MODEL [--json | --graph | --stages | --kernels | --ir | --source | --dot]",
    "Describe a model, or the kernels it becomes",
    {FLAG_JSON, FLAG_GRAPH, FLAG_STAGES, FLAG_KERNELS, FLAG_IR, FLAG_SOURCE, FLAG_DOT, FLAG_OPS,
     FLAG_DEVICE, FLAG_PLUGIN, FLAG_PROGRAM, FLAG_SCHEDULE, FLAG_MATMUL, FLAG_PASSES,
     FLAG_PRINT_AFTER},
    inspect};
