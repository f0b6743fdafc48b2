#include "passes/order.h"

#include "ir/rewrite.h"
#include "passes/side_table.h"

typedef enum Progress { UNSEEN, WAITING, PLACED } Progress;

/* The stack is explicit, since a chain may be as long as the graph. */
typedef struct Sorter {
    SideTable progress;
    VEC(Node *) stack;
} Sorter;

static Progress *progress_of(Sorter *sorter, const Node *node) {
    return side_record(&sorter->progress, node->id);
}

static void push_maker(void *data, Arg *operand) {
    Sorter *sorter = data;
    Node *maker = operand->value->node;
    if (maker && *progress_of(sorter, maker) != PLACED) {
        ENSURE(*progress_of(sorter, maker) == UNSEEN);
        PUSH(sorter->progress.arena, sorter->stack, maker);
    }
}

void restore_order(Arena *scratch, Graph *graph) {
    Sorter sorter = {SIDE_TABLE(scratch, Progress)};
    EACH_NODE(node, graph) {
        PUSH(scratch, sorter.stack, node);
        while (sorter.stack.count) {
            Node *top = sorter.stack.items[sorter.stack.count - 1];
            Progress *progress = progress_of(&sorter, top);
            if (*progress == UNSEEN) {
                *progress = WAITING;
                node_each_operand(top, push_maker, &sorter);
                continue;
            }
            if (*progress == WAITING) {
                node_move(top, node);
            }
            *progress = PLACED;
            sorter.stack.count--;
        }
    }
}
