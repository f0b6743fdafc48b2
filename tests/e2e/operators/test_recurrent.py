from dataclasses import replace

import torch
from torch import nn

from harness import check, copy_with_program, export


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict(
            {
                "lstm": nn.LSTM(4, 6, num_layers=2, bidirectional=True, batch_first=True),
                "projected": nn.LSTM(4, 6, proj_size=3, bias=False),
                "gru": nn.GRU(4, 5, bidirectional=True),
                "tanh": nn.RNN(4, 5, num_layers=2, dropout=0.5),
                "relu": nn.RNN(4, 5, nonlinearity="relu"),
            }
        )
        self.cells = nn.ModuleList([nn.LSTMCell(4, 3), nn.GRUCell(4, 3), nn.RNNCell(4, 3)])

    def forward(self, x, state):
        results = {name: layer(x) for name, layer in self.layers.items()}
        results["resumed"] = self.layers["gru"](x, state)
        results["cells"] = [cell(x[0], cell(x[1])) for cell in self.cells]
        return results


def test_recurrent_layers():
    check(Layers(), torch.randn(3, 2, 4), torch.randn(2, 2, 5))


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 6, num_layers=2)

    def forward(self, x):
        return self.lstm(x)[1][0][-1]


def test_a_final_state_recorded_as_torch_2_10_does():
    def add_a_dimension(program):
        graph = program["graph_module"]["graph"]
        lstm, select = graph["nodes"][-2:]
        for result, dim in (lstm["outputs"][1], 1), (select["outputs"][0], 0):
            recorded = graph["tensor_values"][result["as_tensor"]["name"]]
            recorded["sizes"].insert(dim, {"as_int": 1})
            recorded["strides"].insert(dim, {"as_int": 12})

    program = export(Classifier(), torch.randn(3, 2, 4))
    edited = program.path.with_name("edited.pt2")
    copy_with_program(program.path, edited, add_a_dimension)
    replace(program, path=edited).check()
