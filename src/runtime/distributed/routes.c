#include "runtime/distributed/routes.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* What each rank has told the others. */
typedef struct RankSurvey {
    Arena *scratch;
    Communicator *communicator;
    Device *device;
    const char **groups;    /* those of its plan: see entry_of */
    const char **libraries; /* for collectives between devices; "" if it has none */
    const char **places;    /* of its device; "" if that is not known */
} RankSurvey;

typedef struct RouteToOpen {
    const char *ranks; /* such as "0,2" */
    const NamedGroup *named;
    Route *route;
} RouteToOpen;

static const char *list_ranks(Arena *arena, const Group *group) {
    Text text = {.arena = arena};
    for (int member = 0; member < group->count; member++) {
        text_printf(&text, "%s%d", member ? "," : "", group->ranks[member]);
    }
    return text_string(&text);
}

static int by_ranks_then_name(const void *left, const void *right) {
    const RouteToOpen *a = left, *b = right;
    const int order = strcmp(a->ranks, b->ranks);
    return order ? order : strcmp(a->named->name, b->named->name);
}

static const char *device_library(Arena *arena, Device *device) {
    const pf_backend *backend = &device->backend;
    if (!backend->make_group_key || !backend->open_group || !backend->close_group ||
        !backend->collect) {
        return "";
    }
    const char *library =
        backend->collective_library ? backend->collective_library(device->handle) : "";
    return library ? string_printf(arena, "%s %s", backend->name, library) : "";
}

static const char *place_of_device(const RankSurvey *survey) {
    const char *location = survey->device->info.location;
    return *location ? string_printf(survey->scratch, "%d %s",
                                     survey->communicator->box.transport.machine, location)
                     : "";
}

/* As it stands in a rank's list. Its name is hashed, since that may hold any character. */
static const char *entry_of(Arena *arena, const RouteToOpen *group) {
    const char *name = group->named->name;
    return string_printf(arena, ";%s %llx;", group->ranks,
                         (unsigned long long)XXH3_64bits(name, strlen(name)));
}

static bool all_members_have(const RankSurvey *survey, const RouteToOpen *wanted) {
    const Group *group = &wanted->named->group;
    const char *entry = entry_of(survey->scratch, wanted);
    for (int member = 0; member < group->count; member++) {
        if (!strstr(survey->groups[group->ranks[member]], entry)) {
            return false;
        }
    }
    return true;
}

/* RCCL refuses two ranks on one GPU, and tells only those two: the others would wait for ever. */
static bool devices_can_be_linked(const RankSurvey *survey, const Group *group) {
    const char *library = survey->libraries[group->ranks[0]];
    for (int member = 0; member < group->count; member++) {
        const int rank = group->ranks[member];
        if (!*library || !string_equal(survey->libraries[rank], library)) {
            return false;
        }
        for (int other = 0; other < member && *survey->places[rank]; other++) {
            if (string_equal(survey->places[rank], survey->places[group->ranks[other]])) {
                return false;
            }
        }
    }
    return true;
}

static Subcomm *open_subcomm(Communicator *communicator, const RouteToOpen *wanted) {
    EACH(known, communicator->subcomms) {
        if (string_equal(known->ranks, wanted->ranks)) {
            return known->subcomm;
        }
    }
    Mailbox *box = &communicator->box;
    const Group *group = &wanted->named->group;
    Subcomm *subcomm = NULL;
    mailbox_check(
        box, box->transport.open_subcomm(&box->transport, group->ranks, group->count, &subcomm));
    PUSH(box->arena, communicator->subcomms,
         (KnownSubcomm){string_copy(box->arena, wanted->ranks), subcomm});
    return subcomm;
}

/* Both kinds of group are made by calls that block until all members make them. */
static void open_route(const RankSurvey *survey, const RouteToOpen *wanted) {
    const Group *group = &wanted->named->group;
    Device *device = survey->device;
    const bool links = devices_can_be_linked(survey, group);
    const int64_t key_bytes = links ? sizeof(pf_group_key) : 0;
    Payload *key = payload_new(&survey->communicator->box, sizeof(pf_group_key));
    if (links && group->own == 0) {
        DEVICE_CALL(device, make_group_key, (pf_group_key *)key->data);
    }
    CollectiveCall call =
        call_new(survey->scratch, survey->communicator, group, "the making of a group", "");
    for (int member = 0; member < group->count; member++) {
        call.exchanges[member] =
            (Exchange){{0, group->own ? 0 : key_bytes}, member ? 0 : key_bytes};
    }
    call_send(&call, key);
    call_wait(&call);
    call_commit(&call);
    wanted->route->subcomm = open_subcomm(survey->communicator, wanted);
    pf_backend_group *handle = NULL;
    const pf_status status =
        links ? device->backend.open_group(device->handle,
                                           (const pf_group_key *)call.exchanges[0].received,
                                           group->own, group->count, &handle, &device->report)
              : PF_UNSUPPORTED;
    if (status != PF_UNSUPPORTED) {
        device_check(device, status);
        wanted->route->device_group = handle;
    }
    call_clear(&call);
}

void route_close_device_group(Route *route) {
    if (route->device_group) {
        route->device->backend.close_group(route->device->handle, route->device_group);
    }
    route->device_group = NULL;
}

static void close_route(void *route) {
    route_close_device_group(route);
}

Route *routes_open(Arena *arena, Communicator *communicator, Device *device, const Groups *groups) {
    const int count = groups->all.count;
    Arena *scratch = arena_new(arena);
    Route *routes = NEW_ARRAY(arena, Route, count);
    RouteToOpen *wanted = NEW_ARRAY(scratch, RouteToOpen, count + 1);
    Text entries = {.arena = scratch};
    for (int i = 0; i < count; i++) {
        const NamedGroup *named = &groups->all.items[i];
        routes[i].device = device;
        arena_defer(arena, close_route, &routes[i]);
        wanted[i] = (RouteToOpen){list_ranks(scratch, &named->group), named, &routes[i]};
        text_printf(&entries, "%s", entry_of(scratch, &wanted[i]));
    }
    static const char purpose[] = "the choice of routes";
    RankSurvey survey = {scratch, communicator, device};
    survey.groups = gather_texts(communicator, scratch, purpose, text_string(&entries));
    survey.libraries =
        gather_texts(communicator, scratch, purpose, count ? device_library(scratch, device) : "");
    survey.places = gather_texts(communicator, scratch, purpose, place_of_device(&survey));
    /* In an order that all ranks share, so that none wait for each other in a circle. */
    qsort(wanted, (size_t)count, sizeof *wanted, by_ranks_then_name);
    for (int i = 0; i < count; i++) {
        if (all_members_have(&survey, &wanted[i])) {
            open_route(&survey, &wanted[i]);
        }
    }
    arena_free(scratch);
    return routes;
}
