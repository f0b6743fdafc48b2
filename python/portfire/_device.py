"""Devices, and the tensors that stay on them."""

import ctypes
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _arrays, _dlpack, _library
from ._errors import BadInputError, UnsupportedError
from ._library import DTYPES, Handle, decode, library
from ._model import Model
from ._options import FilePath, Listener, Options, c_options, refuse_forked_child

GPU_ALIGNMENT = 64


class Place(NamedTuple):
    """What never changes about a pf_device. It is valid while some handle is on that device."""

    pointer: int
    name: str
    shares_memory: bool
    dlpack: tuple[int, int]
    stream: int

    @classmethod
    def of(cls, pointer: int) -> "Place":
        c, kind, index, stream = library(), ctypes.c_int32(), ctypes.c_int32(), ctypes.c_ssize_t()
        c.pf_device_dlpack(pointer, kind, index, stream)
        name, shares = decode(c.pf_device_name(pointer)), bool(c.pf_device_shares_memory(pointer))
        return cls(pointer, name, shares, (kind.value, index.value), stream.value)


class Device:
    """An open device. Programs that are loaded on it hold equal weights once."""

    __module__ = "portfire"

    def __init__(self, name: str | None = None, *, plugins: Sequence[FilePath] = ()) -> None:
        self._open({"device": name, "plugins": plugins}, None)

    @classmethod
    def _for(cls, options: Options, model: Model | None = None) -> "Device":
        """The one that the options give, or that compiling the model with them would open."""
        device = options.get("device")
        if not isinstance(device, Device):
            device = cls.__new__(cls)
            device._open(options | {"state_group": None}, model)
        return device

    def _open(self, options: Options, model: Model | None) -> None:
        refuse_forked_child()
        c, settings = library(), c_options(options)
        listener = Listener(settings)
        self._handle = Handle(c.pf_device_free, c.pf_device_open, model and model.handle, settings)
        self._place = Place.of(self._handle._as_parameter_.value or 0)
        listener.pass_on()

    @property
    def name(self) -> str:
        """Such as "opencl:0"."""
        return self._place.name

    def __repr__(self) -> str:
        return f"<portfire.Device {self.name}>"

    def tensor(self, value: Any) -> "Tensor":
        """A copy of an array or a tensor in host memory."""
        refuse_forked_child()
        contents, _kept = _arrays.elements_of("value", value).lend(None)
        return Tensor(self._place, library().pf_device_tensor_new, self._place.pointer, contents)

    def from_dlpack(self, value: Any) -> "Tensor":
        """Shares the memory of another library's tensor if it can, and else copies host memory."""
        refuse_forked_child()
        return imported(self._place, "value", value)


class Tensor:
    """A row-major tensor on a device. Other libraries take it with their from_dlpack()."""

    __module__ = "portfire"

    def __init__(self, place: Place, make: Any, *arguments: object) -> None:
        self._place = place
        self._handle = Handle(library().pf_device_tensor_free, make, *arguments)

    @property
    def _view(self) -> Any:
        return library().pf_device_tensor_view(self._handle)[0]

    @property
    def shape(self) -> tuple[int, ...]:
        view = self._view
        return tuple(view.shape[: view.rank])

    @property
    def dtype(self) -> str:
        """PyTorch's name, such as "float32"."""
        return str(DTYPES[self._view.dtype - 1])

    @property
    def device(self) -> str:
        return self._place.name

    def __repr__(self) -> str:
        return f"<portfire.Tensor {self.dtype}{list(self.shape)} on {self.device}>"

    def _read(self, address: int) -> None:
        refuse_forked_child()
        library().pf_device_tensor_read(self._handle, address)

    def _host_copy(self) -> tuple[_library.CTensor, _arrays.Array]:
        """The pf_tensor, and what must be kept alive for it."""
        view = self._view
        room = np.empty(math.prod(self.shape) * _arrays.element_bytes(self.dtype), np.uint8)
        self._read(room.ctypes.data)
        return _library.CTensor(view.dtype, view.rank, view.shape, room.ctypes.data), room

    def numpy(self) -> _arrays.Array:
        """A copy, with bfloat16 and float8 widened to float32. Waits for the contents."""
        if self.dtype in _arrays.NAMES.values():
            array = np.empty(self.shape, self.dtype)
            self._read(array.ctypes.data)
            return array
        contents, _kept = self._host_copy()
        return _arrays.to_numpy(contents)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> _arrays.Array:
        if copy is False:
            raise ValueError("this makes a copy; np.from_dlpack() shares the memory")
        return np.asarray(self.numpy(), dtype)

    def _torch_copy(self) -> Any:
        torch = sys.modules["torch"]
        result = torch.empty(self.shape, dtype=getattr(torch, self.dtype), device="cpu")
        self._read(result.data_ptr())
        return result

    def _capsule(self, form: int, stream: int, may_go_unused: bool = True) -> Any:
        managed = ctypes.c_void_p()
        library().pf_dlpack_export(self._handle, form, stream, ctypes.byref(managed))
        return _dlpack.wrap(managed, form, may_go_unused)

    def __dlpack_device__(self) -> tuple[int, int]:
        if not self._place.dlpack[0]:
            raise BufferError(f"other libraries cannot reach {self.device}; use .numpy()")
        return self._place.dlpack

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        refuse_forked_child()
        versioned = max_version is not None and max_version[0] >= _dlpack.VERSION[0]
        if dl_device is not None and tuple(dl_device) != self._place.dlpack:
            if dl_device[0] != _dlpack.CPU or copy is False:
                raise BufferError(f"the tensor is on {self.device}, and can only be copied home")
            if self.dtype not in _arrays.NAMES.values():
                raise BufferError(f"a {self.dtype} tensor can only be shared where it is")
            array: Any = self.numpy()
            return array.__dlpack__(**({"max_version": max_version} if versioned else {}))
        source, c = self, library()
        if copy:
            contents, _kept = self._host_copy()
            source = Tensor(self._place, c.pf_device_tensor_new, self._place.pointer, contents)
        try:
            return source._capsule(_dlpack.VERSIONED if versioned else _dlpack.LEGACY, stream or 0)
        except UnsupportedError as error:
            raise BufferError(str(error)) from None


class HostView:
    """Lends a finished tensor's memory to NumPy, whose older from_dlpack() is read-only."""

    def __init__(self, tensor: Tensor, dtype: str | None = None) -> None:
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "shape": tensor.shape,
            "typestr": np.dtype(dtype or tensor.dtype).str,
            "data": (tensor._view.data, False),
        }


def as_numpy(tensor: Tensor) -> _arrays.Array:
    """For a finished result that nobody else has, so that it may share the memory."""
    shares = tensor._place.shares_memory and tensor.dtype in _arrays.NAMES.values()
    return np.asarray(HostView(tensor)) if shares else tensor.numpy()


def as_torch(tensor: Tensor, on_gpu: bool = False) -> Any:
    """Likewise."""
    from_dlpack = sys.modules["torch"].from_dlpack
    if on_gpu:
        return from_dlpack(tensor)
    if not tensor._place.shares_memory or tensor.dtype.startswith("float8"):
        return tensor._torch_copy()
    return from_dlpack(tensor._capsule(_dlpack.LEGACY, _dlpack.NO_STREAM, may_go_unused=False))


def is_on_gpu(value: Any) -> bool:
    """Whether it is another library's tensor, outside the host's memory."""
    if _arrays.is_torch(value):
        return bool(value.is_cuda)
    locate = None if isinstance(value, np.ndarray) else getattr(value, "__dlpack_device__", None)
    return locate is not None and locate()[0] not in _dlpack.ON_HOST


def imported(place: Place, name: str, value: Any) -> Tensor:
    c = library()
    if isinstance(value, Tensor) and value._place == place:
        return value
    if isinstance(value, Tensor) and not (place.dlpack[0] and value._place.dlpack == place.dlpack):
        contents, _kept = value._host_copy()
        return Tensor(place, c.pf_device_tensor_new, place.pointer, contents)
    if _arrays.is_torch(value):
        value = _arrays.plain_torch(name, value)
        if value.is_cuda and (not value.is_contiguous() or value.data_ptr() % GPU_ALIGNMENT):
            value = value.clone(memory_format=sys.modules["torch"].contiguous_format)
    if not hasattr(value, "__dlpack__"):
        raise BadInputError(f"input '{name}' is a {type(value).__name__}, which lacks __dlpack__")
    on_gpu = is_on_gpu(value)
    if on_gpu and tuple(value.__dlpack_device__()) != place.dlpack:
        raise BadInputError(
            f"input '{name}' is on {getattr(value, 'device', 'a GPU')}, and the program on "
            f"{place.name}; move it to the CPU, or choose that GPU as the device"
        )
    form, managed = _dlpack.consume(value, place.stream if on_gpu else None)
    return Tensor(place, c.pf_dlpack_import, place.pointer, form, managed, _dlpack.NO_STREAM)
