"""Kernels for custom operators."""

import ctypes

from ._library import Operator, library
from ._options import Options, c_options, encode


def register_operator(schema: str, kernel: str, *, row_dims: int = 0) -> None:
    """Gives the programs that are loaded from now on a C kernel for a custom operator.

    `schema` is as PyTorch prints it: "mylib::swish(Tensor x, float beta=1.) -> Tensor".
    """
    definition = Operator(ctypes.sizeof(Operator), encode(schema), encode(kernel), row_dims)
    library().pf_register_operator(definition)


def register_plugin_operators(options: Options) -> None:
    library().pf_register_plugin_operators(c_options({"plugins": options.get("plugins", ())}))
