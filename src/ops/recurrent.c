#include "ir/loop.h"
#include "ops/helpers.h"

/* Only an LSTM has a cell. */
typedef struct RecurrentState {
    Value *hidden, *cell;
} RecurrentState;

/* `fed` and `recurring` are the gates' shares from the input and from the hidden state. */
typedef RecurrentState StepRule(Builder *b, Value *fed, Value *recurring, RecurrentState state);

typedef struct CellWeights {
    Value *input, *hidden, *input_bias, *hidden_bias, *projection;
} CellWeights;

static Value *gate(Builder *b, Value *gates, int position, int count) {
    return pick(b,
                unflatten(b, gates, -1, SHAPE(count, size_div(size_at(gates, -1), size_of(count)))),
                -2, position);
}

static RecurrentState lstm_step(Builder *b, Value *fed, Value *recurring, RecurrentState state) {
    Value *gates = add(b, fed, recurring);
    Value *admit = CALL(b, OP_SIGMOID, gate(b, gates, 0, 4));
    Value *kept = mul(b, CALL(b, OP_SIGMOID, gate(b, gates, 1, 4)), state.cell);
    Value *cell = add(b, kept, mul(b, admit, CALL(b, OP_TANH, gate(b, gates, 2, 4))));
    Value *emit = CALL(b, OP_SIGMOID, gate(b, gates, 3, 4));
    return (RecurrentState){mul(b, emit, CALL(b, OP_TANH, cell)), cell};
}

static RecurrentState gru_step(Builder *b, Value *fed, Value *recurring, RecurrentState state) {
    Value *gates = add(b, fed, recurring);
    Value *reset = CALL(b, OP_SIGMOID, gate(b, gates, 0, 3));
    Value *keep = CALL(b, OP_SIGMOID, gate(b, gates, 1, 3));
    Value *recalled = mul(b, reset, gate(b, recurring, 2, 3));
    Value *fresh = CALL(b, OP_TANH, add(b, gate(b, fed, 2, 3), recalled));
    return (RecurrentState){add(b, mul(b, sub(b, state.hidden, fresh), keep), fresh), NULL};
}

static RecurrentState tanh_step(Builder *b, Value *fed, Value *recurring, RecurrentState state) {
    state.hidden = CALL(b, OP_TANH, add(b, fed, recurring));
    return state;
}

static RecurrentState relu_step(Builder *b, Value *fed, Value *recurring, RecurrentState state) {
    state.hidden = CALL(b, OP_RELU, add(b, fed, recurring));
    return state;
}

/* A linear layer, or one for each direction if the weights are stacked. */
static Value *apply_weight(Builder *b, Value *x, Value *weight, Value *bias) {
    if (rank_of(weight) != 3) {
        return CALL(b, OP_LINEAR, x, weight, bias);
    }
    weight = transpose(b, weight, 1, 2);
    return bias ? CALL(b, OP_BADDBMM, unsqueeze(b, bias, 1), x, weight)
                : CALL(b, OP_BMM, x, weight);
}

static RecurrentState advance(Builder *b, StepRule *step, const CellWeights *w, Value *fed,
                              RecurrentState state) {
    state = step(b, fed, apply_weight(b, state.hidden, w->hidden, w->hidden_bias), state);
    if (w->projection) {
        state.hidden = apply_weight(b, state.hidden, w->projection, NULL);
    }
    return state;
}

typedef struct RecurrentCell {
    StepRule *step;
    const CellWeights *weights;
} RecurrentCell;

static void run_round(Builder *b, Value *fed, Value **carried, const void *data) {
    const RecurrentCell *cell = data;
    const bool has_cell = cell->step == lstm_step;
    const RecurrentState next = advance(b, cell->step, cell->weights, fed,
                                        (RecurrentState){carried[0], has_cell ? carried[1] : NULL});
    carried[0] = next.hidden;
    if (has_cell) {
        carried[1] = next.cell;
    }
}

static Value *run_steps(Builder *b, StepRule *step, const CellWeights *w, Value *fed,
                        RecurrentState *state) {
    Value *carried[] = {state->hidden, state->cell};
    Value *outputs =
        loop_over(b, fed, carried, state->cell ? 2 : 1, run_round, &(RecurrentCell){step, w});
    *state = (RecurrentState){carried[0], carried[1]};
    return outputs;
}

/* The input's share of the gates, for all steps at once. */
static Value *fed_gates(Builder *b, Value *x, const CellWeights *w) {
    return CALL(b, OP_LINEAR, x, w->input, w->input_bias);
}

static Value *stack_two(Builder *b, Value *first, Value *second, int dim) {
    return first ? stack_all(b, (Value *[]){first, second}, 2, dim) : NULL;
}

/* Both directions take their steps together, which halves the launches and doubles their work. */
static Value *run_both_ways(Builder *b, StepRule *step, const CellWeights *w, Value *x,
                            RecurrentState *state) {
    const CellWeights both = {.hidden = stack_two(b, w[0].hidden, w[1].hidden, 0),
                              .hidden_bias = stack_two(b, w[0].hidden_bias, w[1].hidden_bias, 0),
                              .projection = stack_two(b, w[0].projection, w[1].projection, 0)};
    Value *fed = stack_two(b, fed_gates(b, x, &w[0]), fed_gates(b, flip(b, x, 0), &w[1]), 1);
    Value *outputs = run_steps(b, step, &both, fed, state);
    return cat_all(b, (Value *[]){pick(b, outputs, 1, 0), flip(b, pick(b, outputs, 1, 1), 0)}, 2,
                   -1);
}

static RecurrentState initial_state(Builder *b, const Node *node) {
    if (arg_is_tensor(get_arg(node, "hx"))) {
        return (RecurrentState){get_tensor(node, "hx"), NULL};
    }
    Values pair = get_tensors(b, node, "hx", 2);
    return (RecurrentState){pair.items[0], pair.items[1]};
}

static Value *run_cell(Builder *b, const Node *node, StepRule *step) {
    CellWeights w = {get_tensor(node, "w_ih"), get_tensor(node, "w_hh"),
                     get_optional_tensor(node, "b_ih"), get_optional_tensor(node, "b_hh"), NULL};
    Value *fed = CALL(b, OP_LINEAR, get_self(node), w.input, w.input_bias);
    RecurrentState state = advance(b, step, &w, fed, initial_state(b, node));
    give(b, state.hidden);
    return state.cell;
}

/* Each of the `runs`, one for a layer and direction, has its weights one after the other. */
static CellWeights weights_of_run(Builder *b, const Node *node, int run, int runs) {
    Values all = get_tensors(b, node, "params", 2 * runs);
    bool biased = get_bool(node, "has_biases");
    int each = all.count / runs, plain = biased ? 4 : 2;
    CHECK(each * runs == all.count && (each == plain || each == plain + 1),
          "the number of weights does not fit the layers");
    Value **own = all.items + (size_t)run * (size_t)each;
    return (CellWeights){own[0], own[1], biased ? own[2] : NULL, biased ? own[3] : NULL,
                         each > plain ? own[plain] : NULL};
}

static Value *state_of_layer(Builder *b, Value *states, int layer, int directions) {
    if (!states) {
        return NULL;
    }
    return directions == 2 ? slice(b, states, 0, 2 * layer, 2 * layer + 2)
                           : pick(b, states, 0, layer);
}

static Value *run_layers(Builder *b, const Node *node, StepRule *step) {
    if (!has_param(node, "params")) {
        return run_cell(b, node, step);
    }
    int time_dim = get_bool(node, "batch_first"), directions = 1 + get_bool(node, "bidirectional");
    int64_t layers = get_int(node, "num_layers");
    CHECK(layers > 0 && layers <= list_length(get_arg(node, "params")),
          "the number of layers does not fit the weights");
    int runs = (int)layers * directions;
    check_rank(get_self(node), "the input", 3, 3);
    RecurrentState initial = initial_state(b, node);
    require_equal(b, size_at(initial.hidden, 0), size_of(runs),
                  "the numbers of states and of layers and directions");

    Value *x = transpose(b, get_self(node), 0, time_dim);
    require(b, size_lt(size_of(0), size_at(x, 0)), "the sequence must not be empty");
    Value **hidden = NEW_ARRAY(b->arena, Value *, layers),
          **cells = NEW_ARRAY(b->arena, Value *, layers);
    for (int layer = 0; layer < layers; layer++) {
        if (layer > 0 && get_bool(node, "train")) {
            x = CALL(b, OP_DROPOUT, x, get_arg(node, "dropout"), true);
        }
        const CellWeights w[] = {weights_of_run(b, node, layer * directions, runs),
                                 weights_of_run(b, node, (layer + 1) * directions - 1, runs)};
        RecurrentState state = {state_of_layer(b, initial.hidden, layer, directions),
                                state_of_layer(b, initial.cell, layer, directions)};
        x = directions == 2 ? run_both_ways(b, step, w, x, &state)
                            : run_steps(b, step, w, fed_gates(b, x, w), &state);
        hidden[layer] = state.hidden;
        cells[layer] = state.cell;
    }
    give(b, transpose(b, x, 0, time_dim));
    give(b, flatten(b, stack_all(b, hidden, (int)layers, 0), 0, directions - 1));
    return initial.cell ? flatten(b, stack_all(b, cells, (int)layers, 0), 0, directions - 1) : NULL;
}

Value *expand_lstm(Builder *b, const Node *node) {
    return run_layers(b, node, lstm_step);
}

Value *expand_gru(Builder *b, const Node *node) {
    return run_layers(b, node, gru_step);
}

Value *expand_rnn_tanh(Builder *b, const Node *node) {
    return run_layers(b, node, tanh_step);
}

Value *expand_rnn_relu(Builder *b, const Node *node) {
    return run_layers(b, node, relu_step);
}

static Value *biased_gates(Builder *b, const Node *node, const char *gates, const char *bias) {
    Value *x = widen(b, get_tensor(node, gates));
    return has_arg(node, bias) ? add(b, x, widen(b, get_tensor(node, bias))) : x;
}

/* What a cell becomes on a GPU, after its products. Its last result, for training, is left out. */
Value *expand_fused_cell(Builder *b, const Node *node) {
    const bool has_cell = has_param(node, "cx");
    Value *earlier = widen(b, get_tensor(node, has_cell ? "cx" : "hx"));
    Value *fed = biased_gates(b, node, "input_gates", "input_bias");
    const RecurrentState state = (has_cell ? lstm_step : gru_step)(
        b, fed, biased_gates(b, node, "hidden_gates", "hidden_bias"),
        (RecurrentState){earlier, earlier});
    give(b, like_self(b, node, state.hidden));
    return has_cell ? like_self(b, node, state.cell) : NULL;
}
