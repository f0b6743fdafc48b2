from dataclasses import replace

import torch
from safetensors.torch import load_file, save_file
from torch import nn

from harness import check, compare, copy_with_program, export, portfire
from recording import Recorder


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict(
            {
                "lstm": nn.LSTM(4, 6, num_layers=2, bidirectional=True, batch_first=True),
                "projected": nn.LSTM(4, 6, proj_size=3, bias=False),
                "both": nn.LSTM(4, 6, 2, proj_size=3, bias=False, bidirectional=True),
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


def test_ten_thousand_steps(tmp_path):
    """Exporting so many is slow, so the call is recorded."""
    call = Recorder()
    x = call.input(torch.randn(10_000, 2, 5))
    state = [call.input(torch.randn(2, 2, 7)) for _ in range(2)]
    weights = [call.input(torch.randn(28, size) / 3) for size in (5, 7, 5, 7)]
    wanted = call(torch.ops.aten.lstm.input, x, state, weights, False, 1, 0.0, False, True, False)
    call.save(tmp_path / "model.pt2", wanted)
    save_file(call.inputs, tmp_path / "in.safetensors")
    got = tmp_path / "out.safetensors"
    portfire("run", tmp_path / "model.pt2", "-i", tmp_path / "in.safetensors", "-o", got)
    compare(load_file(got), wanted)


def test_a_sequence_of_one_step():
    check(nn.GRU(4, 5, bidirectional=True), torch.randn(1, 2, 4))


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
