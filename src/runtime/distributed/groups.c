#include "runtime/distributed/groups.h"

#include "plan/collective.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* What PyTorch calls its default process group. */
static const char world_name[] = "0";

/* `own` is -1 in those that lack this rank. */
typedef VEC(NamedGroup) NamedGroups;

static _Noreturn void fail_mapping(const char *entry, const char *fault) {
    fail(PF_USAGE, "the group '%s' %s; write it as NAME=RANK,RANK,...", entry, fault);
}

static NamedGroup parse_entry(Arena *arena, const char *entry, const Group *world) {
    const char *equals = strrchr(entry, '=');
    if (!equals) {
        fail_mapping(entry, "has no =");
    }
    int *ranks = NEW_ARRAY(arena, int, world->count);
    bool *listed = NEW_ARRAY(arena, bool, world->count);
    Group group = {ranks, 0, -1};
    Text listing = {.arena = arena};
    for (char *at = (char *)equals; *at;) {
        const bool is_number = isdigit((unsigned char)at[1]);
        const long rank = strtol(at + 1, &at, 10);
        if (!is_number || (*at && *at != ',')) {
            fail_mapping(entry, "has something other than a list of ranks");
        }
        if (rank >= world->count) {
            fail(PF_USAGE, "the group '%s' has rank %ld, but the ranks are 0 to %d", entry, rank,
                 world->count - 1);
        }
        if (listed[rank]) {
            fail_mapping(entry, "has a rank twice");
        }
        listed[rank] = true;
        text_printf(&listing, "%s%ld", group.count ? "," : " (ranks ", rank);
        group.own = rank == world->own ? group.count : group.own;
        ranks[group.count++] = (int)rank;
    }
    text_printf(&listing, ")");
    return (NamedGroup){string_printf(arena, "%.*s", (int)(equals - entry), entry), group,
                        text_string(&listing)};
}

static NamedGroups parse_mapping(Arena *arena, const char *mapping, const Group *world) {
    NamedGroups entries = {0};
    for (const char *at = mapping; at && *at;) {
        const int length = (int)strcspn(at, ";");
        PUSH(arena, entries, parse_entry(arena, string_printf(arena, "%.*s", length, at), world));
        at += length + (at[length] == ';');
    }
    return entries;
}

static NamedGroup look_up(NamedGroups entries, const Step *step, const Group *world) {
    const char *name = step->collective.group;
    const NamedGroup *found = NULL;
    bool named = false;
    EACH(entry, entries) {
        const bool matches = string_equal(entry->name, name);
        if (matches && entry->group.own >= 0 && found) {
            fail(PF_USAGE, "rank %d is in two groups named '%s'", world->own, name);
        }
        found = matches && entry->group.own >= 0 ? entry : found;
        named |= matches;
    }
    if (found) {
        return *found;
    }
    if (named || !string_equal(name, world_name)) {
        fail(PF_USAGE,
             "%s uses the group '%s', and no group of that name holds rank %d; an archive does "
             "not list a group's ranks, so give them as in --group %s=0,1",
             step->message, name, world->own, name);
    }
    return (NamedGroup){name, *world, ""};
}

static void check_size(const Step *step, const NamedGroup *named) {
    const Collective *collective = &step->collective;
    const int count = named->group.count;
    const bool too_few = collective->root >= count;
    if (too_few || (collective->members && collective->members != count)) {
        fail(PF_BAD_INPUT, "%s was exported for %s%d ranks, but the group '%s' has %d%s; %s",
             step->message, too_few ? "at least " : "",
             too_few ? collective->root + 1 : collective->members, named->name, count,
             named->listing,
             *named->listing ? "correct its list" : "start that many, with mpirun -n");
    }
}

Groups groups_find(Arena *arena, const Plan *plan, const Communicator *communicator,
                   const char *mapping) {
    Groups groups = {.of_step = NEW_ARRAY(arena, int, plan->steps.count)};
    const NamedGroups entries =
        communicator ? parse_mapping(arena, mapping, &communicator->world) : (NamedGroups){0};
    EACH(step, plan->steps) {
        if (step->kind != STEP_START) {
            continue;
        }
        if (!communicator) {
            fail(PF_USAGE,
                 "the program spans several ranks, through %s; start it as in `mpirun -n 2 "
                 "portfire run 'model.{rank}.pt2'`, or set pf_options.communicator",
                 step->message);
        }
        int *position = &groups.of_step[step - plan->steps.items];
        while (*position < groups.all.count &&
               !string_equal(groups.all.items[*position].name, step->collective.group)) {
            ++*position;
        }
        if (*position == groups.all.count) {
            PUSH(arena, groups.all, look_up(entries, step, &communicator->world));
        }
        check_size(step, &groups.all.items[*position]);
    }
    return groups;
}

int ranks_stated(const Plan *plan) {
    int ranks = 1;
    EACH(step, plan->steps) {
        const Collective *collective = &step->collective;
        if (step->kind != STEP_START) {
            continue;
        }
        if (collective->members && string_equal(collective->group, world_name)) {
            return collective->members;
        }
        ranks = 0;
    }
    return ranks;
}
