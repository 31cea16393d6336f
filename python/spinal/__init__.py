"""Runs robot policies: ONNX, TorchScript and PT2 models, and LEAPP exports with their Warp kernels.

    import spinal

    instance = spinal.Instance(spinal.Pipeline("exported/"))
    outputs = instance.run({"observation": observation})

Warnings and faults go to the logger `spinal`.
"""

from . import _background  # noqa: F401 - It registers its hooks.
from ._errors import ArgumentError, Error, FileError, Timeout
from ._leapp import InferenceManager
from ._native import Guards, Instance, Loop, Operation, Pipeline, Reader, Ticket, Writer, __version__, doctor, inspect
from ._options import LoadOptions
from ._records import (
    Axis,
    Cause,
    Distribution,
    Fault,
    Mismatch,
    Port,
    Reading,
    RealTimeReport,
    RecordingStatistics,
    Statistics,
    Status,
    Verification,
)
from ._traces import check_trace, save_trace

__all__ = [
    "ArgumentError",
    "Axis",
    "Cause",
    "Distribution",
    "Error",
    "Fault",
    "FileError",
    "Guards",
    "InferenceManager",
    "Instance",
    "LoadOptions",
    "Loop",
    "Mismatch",
    "Operation",
    "Pipeline",
    "Port",
    "Reader",
    "Reading",
    "RealTimeReport",
    "RecordingStatistics",
    "Statistics",
    "Status",
    "Ticket",
    "Timeout",
    "Verification",
    "Writer",
    "__version__",
    "check_trace",
    "doctor",
    "inspect",
    "save_trace",
]
