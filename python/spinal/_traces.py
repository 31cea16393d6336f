"""Saves what a Python function computes, and checks a pipeline against that."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _tensors
from ._errors import ArgumentError, Error
from ._native import Pipeline, write_trace
from ._options import FilePath
from ._records import Status, Verification

# The name of the type that it was given in, and a copy.
Value = tuple[str, NDArray[Any]]


def save_trace(
    path: FilePath, function: Callable[[Any], Mapping[str, Any]], ticks: Iterable[Mapping[str, Any]]
) -> None:
    """Calls `function` with each tick's inputs, and saves those with the outputs that it returns.

    Both are mappings from the ports' names to tensors of the ports' types. The function must start in the state that
    was exported, so reset any history first. `ticks` may be a generator that steps a simulation.
    """
    rows: list[dict[str, Value]] = []
    for tick, inputs in enumerate(ticks):
        # They are copied first, since the function may change them.
        given = _copies(inputs, "each tick")
        returned = _copies(function(inputs), "the function's result")
        if shared := sorted(given.keys() & returned.keys()):
            raise _refusal(f"{shared} are both inputs and outputs; name each as node/port")
        rows.append(given | returned)
        if (now := _layout(rows[-1])) != (first := _layout(rows[0])):
            raise _refusal(f"tick {tick} has {sorted(now - first)} where tick 0 has {sorted(first - now)}")
    if not rows:
        raise _refusal("a trace needs at least one tick")
    write_trace(path, [_stack(name, [row[name] for row in rows]) for name in rows[0]])


def check_trace(
    pipeline: Pipeline | FilePath,
    trace: FilePath | None = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> Verification:
    """`Pipeline.verify`, for a test: raises `Error` with TRACE_MISMATCH unless the pipeline gives the trace's outputs.

    A float matches when |got - want| <= atol + rtol * |want|. Both are 1e-4 unless the pipeline computes in a narrow type.
    """
    loaded = pipeline if isinstance(pipeline, Pipeline) else Pipeline(pipeline)
    verification = loaded.verify(trace, rtol=rtol, atol=atol)
    if verification.problem is not None:
        raise Error(verification.problem, Status.TRACE_MISMATCH)
    return verification


def _refusal(message: str) -> ArgumentError:
    return ArgumentError(message, Status.INVALID_ARGUMENT)


def _copies(values: object, what: str) -> dict[str, Value]:
    if not isinstance(values, Mapping):
        raise TypeError(f"{what} must map the ports' names to tensors, but is a {type(values).__name__}")
    arrays = {name: _tensors.copy(value) for name, value in values.items()}
    return {
        name: ("bfloat16" if _tensors.is_bfloat16(values[name]) else array.dtype.name, array)
        for name, array in arrays.items()
    }


def _layout(row: dict[str, Value]) -> set[str]:
    return {f"{name}: {dtype} {list(array.shape)}" for name, (dtype, array) in row.items()}


def _stack(name: str, values: list[Value]) -> tuple[str, str, tuple[int, ...], bytes]:
    dtype, stack = values[0][0], np.stack([array for _, array in values])
    if dtype == "bfloat16":
        # It is the upper half of a float32.
        stack = (stack.view(np.uint32) >> 16).astype(np.uint16)
    return name, dtype, stack.shape, stack.tobytes()
