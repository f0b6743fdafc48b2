#include "codegen/knobs/knob.h"

#include "codegen/stages/fuse.h"
#include "codegen/stages/schedules.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ALTERNATIVES = 24 /* of one menu */ };

const char *pick_named(const char *picks, const char *name) {
    size_t length = strcspn(name, "=");
    for (const char *at = picks; *at; at += strspn(at, " ")) {
        if (strncmp(at, name, length) == 0 && at[length] == '=') {
            return at;
        }
        at += strcspn(at, " ");
    }
    return NULL;
}

Menu menu_new(Codegen *g, const char *name) {
    Menu menu = {g, name, .cheapest.cost = INFINITY};
    const char *pick = g->site ? pick_named(g->site->picks, name) : NULL;
    menu.is_wanted = pick;
    const char *at = pick ? pick + strlen(name) : "";
    for (int i = 0; i < OPTION_NUMBERS && *at == (i ? 'x' : '='); i++) {
        char *end = NULL;
        menu.wanted.n[i] = (int)strtol(at + 1, &end, 10);
        at = end;
    }
    return menu;
}

static bool is_same(Option a, Option b) {
    return memcmp(&a, &b, sizeof a) == 0;
}

void menu_offer_to_tuning(Menu *menu, double cost, Option option) {
    if (isinf(cost)) {
        return;
    }
    menu->is_found |= menu->is_wanted && is_same(option, menu->wanted);
    if (menu->g->site && menu->g->options.sites) {
        PUSH(menu->g->arena, menu->offers, (Offer){option, cost});
    }
}

void menu_offer(Menu *menu, double cost, Option option) {
    menu_offer_to_tuning(menu, cost, option);
    if (cost < menu->cheapest.cost) {
        menu->cheapest = (Offer){option, cost};
    }
}

static const char *spell_pick(Arena *arena, const char *name, Option option) {
    int count = OPTION_NUMBERS;
    while (count > 1 && !option.n[count - 1]) {
        count--;
    }
    Text text = {.arena = arena};
    for (int i = 0; i < count; i++) {
        text_printf(&text, "%s%c%d", i ? "" : name, i ? 'x' : '=', option.n[i]);
    }
    return text_string(&text);
}

static int cheapest_first(const void *left, const void *right) {
    const Offer *a = left;
    const Offer *b = right;
    return a->cost != b->cost ? (a->cost > b->cost) - (a->cost < b->cost)
                              : memcmp(&a->option, &b->option, sizeof a->option);
}

static void list_alternatives(const Menu *menu, Option picked) {
    Codegen *g = menu->g;
    EACH(known, g->site->alternatives) {
        if (pick_named(known->pick, menu->name)) {
            return;
        }
    }
    qsort(menu->offers.items, (size_t)menu->offers.count, sizeof(Offer), cheapest_first);
    int rank = 0;
    EACH(offer, menu->offers) {
        bool repeated = offer > menu->offers.items && is_same(offer->option, offer[-1].option);
        if (rank < MOST_ALTERNATIVES && !repeated && !is_same(offer->option, picked)) {
            PUSH(g->plan_arena, g->site->alternatives,
                 (Alternative){spell_pick(g->plan_arena, menu->name, offer->option), rank++});
        }
    }
}

Option menu_pick(const Menu *menu) {
    Option picked = menu->is_found ? menu->wanted : menu->cheapest.option;
    if (menu->offers.count) {
        list_alternatives(menu, picked);
    }
    return picked;
}

int pick_number(Codegen *g, const char *name, int usual, int least, int most) {
    Menu menu = menu_new(g, name);
    menu_offer(&menu, 0, (Option){{usual}});
    for (int factor = 2; usual / factor >= least || (int64_t)usual * factor <= most; factor *= 2) {
        if (usual / factor >= least) {
            menu_offer_to_tuning(&menu, factor, (Option){{usual / factor}});
        }
        if ((int64_t)usual * factor <= most) {
            menu_offer_to_tuning(&menu, factor, (Option){{usual * factor}});
        }
    }
    return menu_pick(&menu).n[0];
}

bool pick_flag(Codegen *g, const char *name, bool usual) {
    Menu menu = menu_new(g, name);
    menu_offer(&menu, 0, (Option){{usual}});
    menu_offer_to_tuning(&menu, 1, (Option){{!usual}});
    return menu_pick(&menu).n[0];
}

static void print_extents(Text *text, const char *before, const Loops *loops) {
    EACH(loop, *loops) {
        Range range = size_range((*loop)->limit);
        text_printf(text, "%s%" PRId64, loop == loops->items ? before : "x", range.min);
        if (range.max == INT64_MAX) {
            text_printf(text, "..");
        } else if (range.max != range.min) {
            text_printf(text, "..%" PRId64, range.max);
        }
    }
}

static void print_strides(Text *text, Size address, const Loops *loops) {
    EACH(loop, *loops) {
        Size stride;
        if (size_stride(address, *loop, &stride)) {
            text_printf(text, " %" PRId64, size_guess(stride));
        } else {
            text_printf(text, " ?");
        }
    }
}

/* All that bears on its speed, and nothing that ties it to its model or its place there. */
static void print_structure(Codegen *g, Text *key, const Stage *stage) {
    text_printf(key, "\n%d %d %d", stage->kind, stage->combiner, stage->attention.causal);
    print_extents(key, " for ", &stage->loops);
    print_extents(key, " over ", &stage->inner);
    Terms terms = stage_terms(g, stage);
    PUSH(g->arena, terms, stage_load(g, stage));
    EACH(entry, terms) {
        const Term *term = *entry;
        if (term->kind == TERM_LOAD) {
            text_printf(key, ", load %d %d", term->buffer->plan.dtype,
                        term->buffer->plan.role == BUFFER_CONSTANT);
            print_strides(key, term->size, &stage->loops);
            print_strides(key, term->size, &stage->inner);
        } else if (term->kind != TERM_CONSTANT) {
            text_printf(key, ", %d %d %d", term->kind, term->op, term->dtype);
        }
    }
}

static const char *label_of(Arena *arena, const Stage *stage, int count) {
    static const char *const kinds[] = {[STAGE_MAP] = "map",
                                        [STAGE_REDUCE] = "reduction",
                                        [STAGE_CONTRACT] = "matmul",
                                        [STAGE_ATTENTION] = "attention"};
    bool convolves = stage->kind == STAGE_CONTRACT && stage->inner.count > 1;
    Text text = {.arena = arena};
    text_printf(&text, "%s", count > 1 ? "rows" : convolves ? "convolution" : kinds[stage->kind]);
    print_extents(&text, " ", &stage->loops);
    print_extents(&text, " over ", &stage->inner);
    return text_string(&text);
}

/* Trials run on made-up data, which must not be taken for positions. */
static bool takes_any_data(Codegen *g, const Stage *stage) {
    bool any = stage->kind <= STAGE_ATTENTION;
    Terms terms = stage_terms(g, stage);
    EACH(term, terms) {
        any &= (*term)->kind != TERM_BIND && (*term)->kind != TERM_CHECK;
    }
    return any;
}

void site_open(Codegen *g, int first, int count) {
    const CodegenOptions *options = &g->options;
    if (g->site || !options->picks_for) {
        return;
    }
    Text key = {.arena = g->arena};
    text_printf(&key, "%s", g->schedules == &gpu_schedules ? "gpu" : "cpu");
    for (int i = first; i < first + count; i++) {
        if (!takes_any_data(g, g->stages.items[i])) {
            return;
        }
        print_structure(g, &key, g->stages.items[i]);
    }
    g->site = NEW(g->arena, Site);
    *g->site = (Site){.picks = options->picks_for(options->picker, text_string(&key)),
                      .first_stage = first,
                      .stage_count = count,
                      .first_step = g->plan->steps.count};
    if (options->sites) {
        g->site->key = string_copy(g->plan_arena, text_string(&key));
        g->site->label = label_of(g->plan_arena, g->stages.items[first], count);
    }
}

Site *site_close(Codegen *g, int count) {
    Site *site = g->site;
    g->site = NULL;
    if (!site || site->stage_count != count) {
        return NULL;
    }
    site->end_step = g->plan->steps.count;
    return site;
}
