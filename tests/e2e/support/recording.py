"""Records ATen calls as they run and writes them as an archive; replays an archive's graph.

Both skip torch.export, which is a hundred times slower, so that thousands of graphs can be checked.
The tensors are real, so PyTorch still decides every value, stride and alias.
"""

import json
import zipfile
from dataclasses import dataclass

import torch

DTYPES = {
    torch.uint8: 1,
    torch.int32: 4,
    torch.int64: 5,
    torch.float16: 6,
    torch.float32: 7,
    torch.float64: 8,
    torch.bool: 12,
}
FORMATS = {1: torch.contiguous_format, 2: torch.channels_last, 4: torch.preserve_format}
LEAF = {"type": None, "context": None, "children_spec": []}


@dataclass
class Step:
    """One node, with a copy of each result as it was made."""

    op: torch._ops.OpOverload
    tag: object
    names: list[str]
    results: list[torch.Tensor]


def container(kind, children, context="null"):
    return {"type": f"builtins.{kind}", "context": context, "children_spec": children}


def tensor_meta(tensor, batch=None):
    """A first size that equals `batch` is dynamic."""
    sizes = [{"as_int": size} for size in tensor.shape]
    if tensor.shape[:1] == (batch,):
        sizes[0] = {"as_expr": {"expr_str": "Symbol('s0', integer=True)", "hint": sizes[0]}}
    return {
        "dtype": DTYPES[tensor.dtype],
        "sizes": sizes,
        "strides": [{"as_int": stride} for stride in tensor.stride()],
        "storage_offset": {"as_int": tensor.storage_offset()},
        "requires_grad": False,
        "device": {"type": "cpu", "index": None},
        "layout": 7,
    }


def as_list(result):
    return list(result) if isinstance(result, list | tuple) else [result]


class Recorder:
    """Node number k is tagged {"k": k}."""

    def __init__(self):
        self.inputs, self.steps, self.nodes = {}, [], []
        self.metas, self.names, self.tensors = {}, {}, {}
        self.weights, self.batch = {}, None

    def name(self, tensor):
        return self.names[id(tensor)]

    def declare(self, tensor):
        name = f"v{len(self.metas)}"
        self.names[id(tensor)], self.tensors[name] = name, tensor
        self.metas[name] = tensor_meta(tensor, self.batch)
        return name

    def input(self, tensor):
        self.inputs[self.declare(tensor)] = tensor.clone()
        return tensor

    def weight(self, tensor):
        self.weights[self.declare(tensor)] = tensor.clone()
        return tensor

    def cond(self, choice, then, otherwise, x):
        """torch.cond, between two operators of one tensor."""
        arguments = [self.encode(choice)]
        for op in then, otherwise:
            branch = Recorder()
            inputs = [branch.encode(branch.input(x))]
            graph = branch.graph(inputs, [branch.encode(branch(op, x))])
            arguments.append({"as_graph": {"name": f"branch{len(arguments)}", "graph": graph}})
        arguments.append(self.encode([x]))
        result = (then if choice else otherwise)(x)
        self.nodes.append(
            {
                "target": "torch.ops.higher_order.cond",
                "inputs": [{"name": "", "arg": arg, "kind": 1} for arg in arguments],
                "outputs": [{"as_tensor": {"name": self.declare(result)}}],
                "metadata": {},
                "is_hop_single_tensor_return": False,
            }
        )
        return result

    def encode(self, value):
        if isinstance(value, torch.Tensor):
            return {"as_tensor": {"name": self.name(value)}}
        if isinstance(value, torch.dtype):
            return {"as_scalar_type": DTYPES[value]}
        if not isinstance(value, list | tuple):
            return {"as_none": True} if value is None else {f"as_{type(value).__name__}": value}
        if value and isinstance(value[0], torch.Tensor):
            return {"as_tensors": [{"name": self.name(item)} for item in value]}
        return {"as_ints": list(value)}

    def __call__(self, op, *args, **kwargs):
        """Calls `op`. If PyTorch refuses the arguments, nothing is recorded."""
        result = op(*args, **kwargs)
        parameters = [parameter.name for parameter in op._schema.arguments]
        given = dict(zip(parameters, args, strict=False)) | kwargs
        inputs = [
            {"name": name, "arg": self.encode(value), "kind": 2 if name in kwargs else 1}
            for name, value in given.items()
        ]
        names = [self.declare(tensor) for tensor in as_list(result)]
        outputs = [{"name": name} for name in names]
        tag = {"k": len(self.steps)}
        self.nodes.append(
            {
                "target": f"torch.ops.{op}",
                "inputs": inputs,
                "outputs": [{"as_tensors": outputs}]
                if isinstance(result, list)
                else [{"as_tensor": output} for output in outputs],
                "metadata": {"custom": json.dumps(tag)},
            }
        )
        self.steps.append(Step(op, tag, names, [tensor.clone() for tensor in as_list(result)]))
        return result

    def graph(self, inputs, outputs):
        graph = {"inputs": inputs, "outputs": outputs, "nodes": self.nodes}
        return graph | {"tensor_values": self.metas, "sym_int_values": {}, "sym_bool_values": {}}

    def save(self, path, outputs):
        inputs = [{"as_tensor": {"name": name}} for name in self.inputs]
        results = [self.encode(output) for output in outputs]
        arguments = [container("tuple", [LEAF] * len(inputs)), container("dict", [], "[]")]
        call = {
            "inputs": [],
            "outputs": [],
            "in_spec": json.dumps([1, container("tuple", arguments)]),
            "out_spec": json.dumps([1, container("tuple", [LEAF] * len(results))]),
            "forward_arg_names": list(self.inputs),
        }
        graph = self.graph([{"as_tensor": {"name": w}} for w in self.weights] + inputs, results)
        parameters = [
            {"parameter": {"arg": {"name": w}, "parameter_name": w}} for w in self.weights
        ]
        stored = {
            w: {"path_name": w, "is_param": True, "use_pickle": False, "tensor_meta": self.metas[w]}
            for w in self.weights
        }
        signature = {
            "input_specs": parameters + [{"user_input": {"arg": arg}} for arg in inputs],
            "output_specs": [{"user_output": {"arg": arg}} for arg in results],
        }
        program = {
            "graph_module": {
                "graph": graph,
                "signature": signature,
                "module_call_graph": [{"fqn": "", "signature": call}],
            },
            "opset_version": {"aten": 10},
            "range_constraints": {"s0": {"min_val": 2, "max_val": 1024}} if self.batch else {},
            "schema_version": {"major": 8, "minor": 15},
            "verifiers": ["TRAINING"],
        }
        members = {
            "archive_format": "pt2",
            "archive_version": "0",
            ".data/version": "6\n",
            "models/model.json": json.dumps(program),
            "data/weights/model_weights_config.json": json.dumps({"config": stored}),
            "data/constants/model_constants_config.json": '{"config": {}}',
            "data/sample_inputs/model.pt": "",
        }
        members |= {f"data/weights/{w}": v.numpy().tobytes() for w, v in self.weights.items()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, text in members.items():
                archive.writestr(f"model/{name}", text)


class Replay:
    """Runs an archive with static sizes and no weights. It falsifies the values in `spoil`."""

    def __init__(self, path, inputs, spoil=()):
        self.spoil = spoil
        with zipfile.ZipFile(path) as archive:
            member = next(name for name in archive.namelist() if name.endswith("/model.json"))
            module = json.loads(archive.read(member))["graph_module"]
        self.values = {name: tensor.clone() for name, tensor in inputs.items()}
        self.steps = [self.run(node) for node in module["graph"]["nodes"]]
        self.outputs, self.updates = [], {}
        for spec in module["signature"]["output_specs"]:
            if update := spec.get("user_input_mutation"):
                self.updates[update["user_input_name"]] = self.values[update["arg"]["name"]]
            else:
                self.outputs.append(spec["user_output"]["arg"]["as_tensor"]["name"])

    def decode(self, arg):
        ((kind, value),) = arg.items()
        match kind:
            case "as_none":
                return None
            case "as_tensor":
                return self.values[value["name"]]
            case "as_tensors":
                return [self.values[item["name"]] for item in value]
            case "as_optional_tensors":
                return [self.decode(item) for item in value]
            case "as_scalar_type":
                return next(dtype for dtype, number in DTYPES.items() if number == value)
            case "as_memory_format":
                return FORMATS[value]
            case "as_float":
                return float(value)
        return value

    def run(self, node):
        name, overload = node["target"].removeprefix("torch.ops.aten.").split(".")
        op = getattr(getattr(torch.ops.aten, name), overload)
        args = [self.decode(item["arg"]) for item in node["inputs"] if item["kind"] == 1]
        kwargs = {i["name"]: self.decode(i["arg"]) for i in node["inputs"] if i["kind"] == 2}
        results = as_list(op(*args, **kwargs))
        outputs = [o.get("as_tensors") or [o["as_tensor"]] for o in node["outputs"]]
        names = [item["name"] for output in outputs for item in output]
        self.values.update(zip(names, results, strict=True))
        if names[0] in self.spoil:
            results[0].add_(1)
        return Step(op, json.loads(node["metadata"].get("custom", "null")), names, results)
