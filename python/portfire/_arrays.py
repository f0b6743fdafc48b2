"""Between the caller's values and pf_tensor. PyTorch is used only if the caller has imported it."""

import ctypes
import math
import sys
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import BadInputError, UnsupportedError
from ._library import DTYPES, CPort, CTensor, library

Array = NDArray[Any]

# Looking up a dtype's name is slow.
NAMES = {np.dtype(name): name for name in DTYPES if not name.startswith(("bfloat", "float8"))}


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def round_to_bfloat16(array: Array) -> Array:
    bits = array.view(np.uint32)
    nearest_even = (bits.astype(np.uint64) + 0x7FFF + (bits >> 16 & 1)) >> 16
    if (np.isfinite(array) & (nearest_even & 0x7FFF == 0x7F80)).any():
        raise BadInputError("an input holds a float32 that the model's bfloat16 cannot hold")
    return np.where(np.isnan(array), 0x7FC0, nearest_even).astype(np.uint16)


@dataclass(frozen=True)
class Elements:
    """An array with the name of its dtype. Of a bfloat16 or bool tensor, it holds the bits."""

    array: Array
    dtype: str
    from_numpy: bool

    def lend(self, wanted: str | None) -> tuple[CTensor, Array]:
        """The pf_tensor, and what must be kept alive for it."""
        dense, dtype = np.asarray(self.array, self.array.dtype.newbyteorder("="), "C"), self.dtype
        if self.from_numpy and (dtype, wanted) == ("float32", "bfloat16"):
            dense, dtype = round_to_bfloat16(dense), "bfloat16"
        elif self.from_numpy and dtype == "float32" and wanted and wanted.startswith("float8"):
            dense, dtype = float8_codes(dense, wanted), wanted
        shape = (ctypes.c_int64 * dense.ndim)(*dense.shape)
        return CTensor(DTYPES.index(dtype) + 1, dense.ndim, shape, dense.ctypes.data), dense


def refuse_dtype(name: str, dtype: object) -> BadInputError:
    return BadInputError(f"input '{name}' has the dtype {dtype}; give an array of bools or numbers")


def plain_torch(name: str, tensor: Any) -> Any:
    """One whose memory holds its values."""
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        raise UnsupportedError(
            f"input '{name}' requires a gradient, which only torch.compile(backend='portfire') "
            "computes; call an exported program under torch.no_grad() or torch.inference_mode()"
        )
    if not (tensor.is_cpu or tensor.is_cuda):
        raise BadInputError(f"input '{name}' is on {tensor.device}; move it with .cpu()")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise UnsupportedError(f"input '{name}' is sparse or nested; give a dense tensor")
    if str(tensor.dtype).removeprefix("torch.") not in DTYPES:
        raise refuse_dtype(name, str(tensor.dtype).removeprefix("torch."))
    return tensor.detach().resolve_conj().resolve_neg()


def from_torch(name: str, tensor: Any) -> Elements:
    torch = sys.modules["torch"]
    tensor, dtype = plain_torch(name, tensor).cpu(), str(tensor.dtype).removeprefix("torch.")
    # NumPy has no bfloat16 or float8, and before 1.25 takes no bools through DLPack.
    bits = tensor.view(torch.int16) if dtype == "bfloat16" else tensor
    if dtype.startswith(("bool", "float8")):
        bits = tensor.view(torch.uint8)
    # Unlike .numpy(), this leaves the tensor resizable.
    return Elements(np.from_dlpack(bits), dtype, from_numpy=False)


def elements_of(name: str, value: object) -> Elements:
    """They share the memory of an array or tensor."""
    if is_torch(value):
        return from_torch(name, value)
    if isinstance(value, str):
        value = np.frombuffer(value.encode(errors="surrogatepass"), np.uint8)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise BadInputError(f"input '{name}' is not an array: {error}") from None
    dtype = NAMES.get(array.dtype) or array.dtype.name
    if dtype not in DTYPES:
        raise refuse_dtype(name, dtype)
    return Elements(array, dtype, from_numpy=True)


@cache
def float8_values(dtype: int) -> Array:
    """What each of the 256 bytes stands for."""
    codes = np.arange(256, dtype=np.uint8)
    tensor = CTensor(dtype, 1, (ctypes.c_int64 * 1)(256), codes.ctypes.data)
    return np.array([library().pf_tensor_element(tensor, k) for k in range(256)], np.float32)


def float8_codes(array: Array, dtype: str) -> Array:
    """Undoes to_numpy(). Any other rounding is left to PyTorch."""
    values = float8_values(DTYPES.index(dtype) + 1)
    order = np.argsort(values.view(np.uint32)).astype(np.uint8)
    found = np.searchsorted(values.view(np.uint32)[order], array.view(np.uint32))
    codes = np.asarray(order[np.minimum(found, 255)])
    codes[np.isnan(array)] = np.isnan(values).argmax()
    if not np.array_equal(values[codes], array, equal_nan=True):
        raise BadInputError(f"an array holds numbers that {dtype} lacks; give a torch tensor")
    return codes


@cache
def element_bytes(dtype: str) -> int:
    return 1 if dtype.startswith("float8") else np.dtype(dtype.replace("bfloat", "float")).itemsize


def count_bytes(tensor: CTensor | CPort) -> int:
    return int(math.prod(tensor.shape[: tensor.rank])) * element_bytes(DTYPES[tensor.dtype - 1])


def to_numpy(tensor: CTensor) -> Array:
    """A copy, with bfloat16 and float8 widened to float32."""
    dtype = DTYPES[tensor.dtype - 1]
    if dtype.startswith("float8"):
        codes = to_numpy(CTensor(DTYPES.index("uint8") + 1, tensor.rank, tensor.shape, tensor.data))
        return np.asarray(float8_values(tensor.dtype)[codes])
    array = np.empty(tensor.shape[: tensor.rank], "uint16" if dtype == "bfloat16" else dtype)
    ctypes.memmove(array.ctypes.data, tensor.data, array.nbytes)
    if dtype != "bfloat16":
        return array
    wide = array.astype(np.uint32)
    wide <<= 16
    return wide.view(np.float32)


def to_torch(tensor: CTensor) -> Any:
    """A copy."""
    torch = sys.modules["torch"]
    dtype = getattr(torch, DTYPES[tensor.dtype - 1])
    result = torch.empty(tensor.shape[: tensor.rank], dtype=dtype, device="cpu")
    ctypes.memmove(result.data_ptr(), tensor.data, result.nbytes)
    return result


def check_writable(name: str, value: Any) -> None:
    if is_torch(value):
        frozen = value.is_inference() and not sys.modules["torch"].is_inference_mode_enabled()
        strides = value.stride()
    else:
        frozen = not (isinstance(value, np.ndarray) and value.flags.writeable)
        strides = () if frozen or not value.size else value.strides
    if frozen or any(n > 1 and not step for n, step in zip(value.shape, strides, strict=False)):
        raise BadInputError(
            f"the model writes to input '{name}', which is read-only or broadcast; give it a copy"
        )


def overlap_on_gpu(first: Any, second: Any) -> bool:
    """Whether two of PyTorch's tensors there span any of the same addresses."""
    if not all(is_torch(each) and each.is_cuda and each.numel() for each in (first, second)):
        return False
    ends = [
        x.data_ptr()
        + x.element_size() * sum((n - 1) * s for n, s in zip(x.shape, x.stride(), strict=True))
        for x in (first, second)
    ]
    return bool(first.data_ptr() <= ends[1] and second.data_ptr() <= ends[0])
