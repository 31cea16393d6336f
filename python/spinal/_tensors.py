"""Asks any library's tensor for its DLPack capsule. The extension asks NumPy's plain arrays itself."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CUDA_DEVICES = (2, 13)


def is_torch(value: object) -> bool:
    """It imports nothing: whoever has such a tensor has imported PyTorch."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def export(tensor: Any, stream: int) -> object:
    """The capsule of a tensor's own memory. On a GPU, its library makes `stream` wait for the work that fills it."""
    if not hasattr(tensor, "__dlpack__"):
        raise TypeError(f"a {type(tensor).__name__} has no memory to share; pass an array or a tensor with __dlpack__")
    if is_torch(tensor):
        tensor = tensor.detach()
    ordering = {"stream": stream} if tensor.__dlpack_device__()[0] in _CUDA_DEVICES else {}
    try:
        return tensor.__dlpack__(max_version=(1, 0), copy=False, **ordering)
    except TypeError:
        # Warp, and older releases of the others, know only `stream`.
        return tensor.__dlpack__(**ordering)


def export_values(values: Any, stream: int) -> object:
    """`export` for values that are read once, so that what cannot be shared may be copied."""
    if hasattr(values, "__dlpack__"):
        try:
            return export(values, stream)
        except BufferError:
            if not isinstance(values, np.ndarray):
                raise
    return export(copy(values), stream)


def copy(values: Any) -> NDArray[Any]:
    """A NumPy array of its own, from any device. bfloat16, which NumPy lacks, becomes float32."""
    if is_torch(values):
        values = values.detach().cpu()
        values = values.float() if is_bfloat16(values) else values
    if hasattr(values, "numpy"):
        values = values.numpy()
    elif hasattr(values, "__dlpack__") and not hasattr(values, "__array__"):
        values = np.from_dlpack(values)
    array = np.asarray(values)
    if is_bfloat16(array):
        return array.astype(np.float32)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"expected numbers or a tensor, not {type(values).__name__} of {array.dtype}")
    return array.astype(array.dtype.newbyteorder("="), order="C")


def is_bfloat16(values: object) -> bool:
    return str(getattr(values, "dtype", "")).endswith("bfloat16")


def numbers(values: Any) -> list[float]:
    return [float(value) for value in copy(values).flat]


def stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    if hasattr(stream, "cuda_stream"):
        return int(stream.cuda_stream or 0)
    raise TypeError(f"a {type(stream).__name__} is no CUDA stream; pass one of PyTorch's or Warp's, or its handle")
