/* How a schedule leaves a decision open to tuning. It offers every legal option with its cost, and
 * gets back the cheapest, or the one that the task's config names. A config's entry that is not on
 * offer is ignored, so whatever the config says, the kernel is a legal one. */
#ifndef CODEGEN_KNOBS_KNOB_H
#define CODEGEN_KNOBS_KNOB_H

#include "codegen/stages/stage.h"

enum { OPTION_NUMBERS = 4 };

/* Its numbers are not negative. */
typedef struct Option {
    int n[OPTION_NUMBERS];
} Option;

typedef struct Offer {
    Option option;
    double cost;
} Offer;

typedef struct Knob {
    Codegen *g;
    const char *name;
    Option wanted;
    bool is_wanted, is_found;
    Offer cheapest;    /* its cost is infinite while there is none */
    VEC(Offer) offers; /* kept only if the tasks are being listed */
} Knob;

Knob knob_new(Codegen *g, const char *name);
/* The first of equal costs wins. An infinite cost marks an option that is not legal. */
void knob_offer(Knob *knob, double cost, Option option);
/* An option that only tuning can choose. */
void knob_offer_to_tuning(Knob *knob, double cost, Option option);
/* All zeroes if nothing was offered. */
Option knob_choose(const Knob *knob);

/* `usual`, or one of its doublings and halvings from `least` to `most`. */
int knob_number(Codegen *g, const char *name, int usual, int least, int most);
bool knob_flag(Codegen *g, const char *name, bool usual);

/* Until this is called for the stages that are being scheduled, every knob has its usual value.
 * Further calls for the same task do nothing. */
void task_open(Codegen *g, int first, int count);
/* Gives the task; NULL if none was opened, or if it was for other than `count` stages. */
TuningTask *task_close(Codegen *g, int count);

#endif
