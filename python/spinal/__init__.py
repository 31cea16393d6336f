"""Runs robot policies: ONNX, TorchScript and PT2 models, and LEAPP exports with their Warp kernels.

    import spinal

    instance = spinal.Instance(spinal.Pipeline("exported/"))
    outputs = instance.run({"observation": observation})

Warnings and faults go to the logger `spinal`.
"""

from . import _background  # noqa: F401 - It registers its hooks.
from ._errors import ArgumentError, Error, FileError, Timeout
from ._leapp import InferenceManager
from ._native import (
    Channel,
    Guards,
    Instance,
    Loop,
    Operation,
    Pipeline,
    Reader,
    Ticket,
    Writer,
    __version__,
    doctor,
    inspect,
    read_recording,
)
from ._options import LoadOptions, RecordOptions
from ._records import (
    Axis,
    Cause,
    Distribution,
    Event,
    Fault,
    Mismatch,
    Port,
    Reading,
    RealTimeReport,
    Recording,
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
    "Channel",
    "Distribution",
    "Error",
    "Event",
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
    "RecordOptions",
    "Recording",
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
    "read_recording",
    "save_trace",
]
