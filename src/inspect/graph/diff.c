/* Finding the first node at which two executions part.
 *
 * Watching every value keeps nodes from being fused or folded, which can hide the fault. So the
 * model is also run as it is, and if only that run is wrong, a bisection watches one cut through
 * the graph at a time, leaving what lies before the cut to be fused as usual. */
#include "inspect/graph/diff.h"

#include "base/discrepancy.h"
#include "base/printable.h"
#include "inspect/graph/probe.h"
#include "ir/args.h"

#include <float.h>
#include <math.h>

typedef struct Diff {
    Arena *arena;
    const Program *program;
    const pf_tensors *inputs, *reference;
    pf_options subject;
    Device *device; /* the subject's */
    double tolerance;
    Probes probes; /* those that the reference has a value for */
} Diff;

typedef struct DiffOutcome {
    const char *divergence; /* NULL if there is none */
    int compared;
    const Node *noisiest; /* NULL if all values are equal */
    double least_sqnr;
} DiffOutcome;

static const Tensor *find(const pf_tensors *tensors, const char *name) {
    const ListedTensor *listed = map_get_name(&tensors->by_name, name);
    return listed ? &listed->tensor : NULL;
}

static void print_fact(Text *text, const char *label, const char *fact) {
    if (fact && *fact) {
        text_printf(text, "\n  %-8s%s", label, printable(text->arena, fact));
    }
}

static Text describe_node(Arena *arena, const Node *node) {
    Text text = {.arena = arena};
    text_printf(&text, "the first node that diverges is %s (%s)", printable(arena, node->name),
                node_target(arena, node));
    print_fact(&text, "module:", meta_module(arena, node->meta));
    print_fact(&text, "source:", meta_source_line(arena, node->meta));
    print_fact(&text, "tag:", node->meta->custom);
    return text;
}

static DiffOutcome compare(const Diff *diff, Probes probes) {
    Arena *scratch = arena_new(diff->arena);
    const pf_tensors *values =
        probes_observe(scratch, diff->program, probes, diff->inputs, diff->device, &diff->subject);
    DiffOutcome outcome = {.least_sqnr = INFINITY};
    EACH(probe, probes) {
        const Tensor *got = find(values, probe->key);
        const Tensor *want = find(diff->reference, probe->key);
        Discrepancy found = discrepancy_of(got, want, diff->tolerance);
        /* The last node of an expansion may hold another of the original's results. */
        if (!found.same_type && probe->ends_sequence) {
            continue;
        }
        if (!found.same_type || found.wrong) {
            Text text = describe_node(diff->arena, probe->node);
            discrepancy_print(&text, &found, got, want);
            outcome.divergence = text_string(&text);
            break;
        }
        outcome.compared++;
        if (found.sqnr_decibels < outcome.least_sqnr) {
            outcome.least_sqnr = found.sqnr_decibels;
            outcome.noisiest = probe->node;
        }
    }
    arena_free(scratch);
    return outcome;
}

/* Watches the values made up to probe `last` that are still needed after it. */
static const char *divergence_at_cut(const Diff *diff, int last) {
    int position = diff->probes.items[last].position;
    Probes cut = {0};
    EACH(probe, diff->probes)
        if (probe->position == position ||
            (probe->position < position && probe->last_use > position)) {
            PUSH(diff->arena, cut, *probe);
        }
    return compare(diff, cut).divergence;
}

static const char *divergence_when_fused(const Diff *diff) {
    int right = -1;
    int wrong = diff->probes.count - 1;
    const char *divergence = divergence_at_cut(diff, wrong);
    while (divergence && wrong - right > 1) {
        int middle = right + (wrong - right) / 2;
        const char *found = divergence_at_cut(diff, middle);
        *(found ? &wrong : &right) = middle;
        divergence = found ? found : divergence;
    }
    return divergence;
}

static void check_recorded_inputs(const Diff *diff) {
    EACH(input, diff->inputs->list) {
        const char *name = (*input)->name;
        const Tensor *recorded =
            find(diff->reference, string_printf(diff->arena, "input/%s", name));
        if (!recorded) {
            continue;
        }
        const Tensor *given = &(*input)->tensor;
        Tensor converted = tensor_new(diff->arena, recorded->dtype, given->rank, given->sizes);
        tensor_copy(&converted, given);
        Discrepancy found = discrepancy_of(&converted, recorded, DBL_MIN);
        if (!found.same_type || found.wrong) {
            fail(PF_BAD_INPUT,
                 "the values were recorded with another input '%s'; give both the same inputs",
                 name);
        }
    }
}

static Diff prepare(Arena *arena, const DiffRequest *request) {
    Diff diff = {.arena = arena,
                 .program = request->program,
                 .inputs = request->inputs,
                 .reference = request->recorded,
                 .subject = request->subject,
                 .tolerance = request->tolerance};
    diff.device = request->open_device(arena, &diff.subject);
    Probes all = probes_list(arena, diff.program);
    if (diff.reference) {
        check_recorded_inputs(&diff);
    } else {
        const pf_options *options = &request->reference;
        Device *device = string_equal(options->device, diff.subject.device)
                             ? diff.device
                             : request->open_device(arena, options);
        diff.reference = probes_observe(arena, diff.program, all, diff.inputs, device, options);
    }
    EACH(probe, all)
        if (find(diff.reference, probe->key)) {
            PUSH(arena, diff.probes, *probe);
        }
    if (diff.probes.count == 0) {
        fail(PF_BAD_INPUT, all.count ? "none of the recorded values is of a node of this model; "
                                       "record them from the same archive"
                                     : "the model has no node whose value could be compared");
    }
    return diff;
}

static void refuse_collectives(Arena *scratch, const Program *program) {
    const NodeList nodes = list_nodes(scratch, program);
    EACH(node, nodes) {
        if (has_param(*node, "group_name")) {
            fail(PF_UNSUPPORTED,
                 "node %s is a collective, and a diff runs on one rank; compare the model before "
                 "it is sharded",
                 (*node)->name);
        }
    }
}

void diff_executions(Text *report, const DiffRequest *request) {
    Arena *scratch = report->arena;
    refuse_collectives(scratch, request->program);
    Diff diff = prepare(scratch, request);
    DiffOutcome outcome = compare(&diff, diff.probes);
    if (outcome.divergence) {
        fail(PF_MISMATCH, "%s", outcome.divergence);
    }
    const char *divergence = divergence_when_fused(&diff);
    if (divergence) {
        fail(PF_MISMATCH, "%s\n  It does so only when it is fused or folded with nodes before it.",
             divergence);
    }
    text_printf(report, "all %d values agree", outcome.compared);
    if (outcome.noisiest) {
        text_printf(report, "; the lowest SQNR is %.1f dB, at %s\n", outcome.least_sqnr,
                    printable(scratch, outcome.noisiest->name));
    } else {
        text_printf(report, " exactly\n");
    }
}
