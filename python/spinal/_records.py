"""The plain values that calls return. src/records.rs gives their fields in this order."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray


class Status(IntEnum):
    """How a call or a tick ended. The names and numbers are those of spinal.h, which explains each."""

    OK = 0
    INVALID_ARGUMENT = 1
    IO_ERROR = 2
    INVALID_FILE = 3
    UNSUPPORTED = 4
    LIMIT_EXCEEDED = 5
    NOT_FOUND = 6
    TENSOR_MISMATCH = 7
    UNBOUND = 8
    NOT_READY = 9
    BUSY = 10
    TICK_FAILED = 11
    FAULTED = 12
    NO_DEVICE = 13
    INTERNAL_ERROR = 14
    NON_FINITE = 15
    OUT_OF_BOUNDS = 16
    STALE = 17
    DEADLINE_MISSED = 18
    PAUSED = 19
    EXPIRED = 20
    TIMEOUT = 21
    TRACE_MISMATCH = 22
    PERMISSION_DENIED = 23
    DEVICE_FAULT = 24
    NOT_ALLOWED = 25


class Cause(IntEnum):
    """What stopped a tick."""

    NON_FINITE_INPUT = 1
    NON_FINITE_OUTPUT = 2
    NON_FINITE_STATE = 3
    LIMIT = 4
    RATE = 5
    STALE_INPUT = 6
    STALE_OUTPUT = 7
    DEADLINE = 8
    TRIPPED = 9
    FAILED_TICK = 10
    UNBOUND_INPUT = 11
    DEVICE_FAULT = 12
    INPUT_LIMIT = 13
    NOT_UNIT_LENGTH = 14
    TILT = 15
    PANIC = 16


@dataclass(frozen=True)
class Axis:
    """The labels of one axis of a port. The rows of a temporal one are successive instants, `period` seconds apart."""

    kind: str | None
    names: tuple[str, ...]
    is_temporal: bool
    period: float | None


@dataclass(frozen=True)
class Port:
    """An input or an output. Its `name` is `node/short_name`, and its `kind` says what it means."""

    name: str
    short_name: str
    dtype: str
    shape: tuple[int, ...]
    kind: str | None
    axes: tuple[Axis, ...]
    element_names: tuple[str, ...] | None
    is_setpoint: bool
    frame: str | None
    reference_frame: str | None


@dataclass(frozen=True)
class Fault:
    """A fault that stands. `port` is the index of the input, output or feedback value that the cause is about."""

    cause: Cause
    tick: int
    port: int | None
    element: int | None
    value: float
    needs_reset: bool


@dataclass(frozen=True)
class Reading:
    """What comes with a loop's outputs. Unless the status is OK, `message` says why they hold or are safe.

    `sequence` counts the good ticks, and `tick` is the number of the last. `is_past_end` says of a sample that its
    time is after the chunk's last row.
    """

    status: Status
    message: str
    sequence: int
    tick: int
    latch_time_ns: int
    release_time_ns: int
    fault: Fault | None
    mode: str | None
    is_past_end: bool

    @property
    def ok(self) -> bool:
        """Whether these are the fresh outputs of a good tick."""
        return self.status is Status.OK


@dataclass(frozen=True)
class Distribution:
    """How a time was distributed, in seconds."""

    count: int
    mean: float
    p50: float
    p90: float
    p99: float
    p999: float
    max: float


@dataclass(frozen=True)
class RecordingStatistics:
    """How many records have reached the file, and how many were lost to a full queue or a file that failed."""

    written: int
    dropped: int
    has_failed: bool


@dataclass(frozen=True)
class Statistics:
    """A loop's figures since it was created. `warming` is the seconds that it spent busy before latches and releases."""

    ticks: int
    failed_ticks: int
    missed_deadlines: int
    skipped_periods: int
    stale_inputs: int
    clamps: int
    warming: float
    wake_delay: Distribution
    compute: Distribution
    release_error: Distribution
    recording: RecordingStatistics


@dataclass(frozen=True)
class RealTimeReport:
    """What became of each real-time setting: "not asked", "applied", or "refused: " and the reason."""

    priority: str
    affinity: str
    locked_memory: str


@dataclass(frozen=True)
class Mismatch:
    """The first value that differed from a trace. The element is counted row by row."""

    tick: int
    port: str
    element: int
    got: float
    want: float


@dataclass(frozen=True)
class Verification:
    """The outcome of a replay. `problem` says what ended it early, and `notes` what could not be checked."""

    ticks: int
    values: int
    max_error: float
    problem: str | None
    mismatch: Mismatch | None
    notes: tuple[str, ...]

    @property
    def passed(self) -> bool:
        """Whether every tick went as it should, and every value matched."""
        return self.problem is None


@dataclass(frozen=True)
class Event:
    """Something other than a tick in a recording, such as a "fault", a "skip", a "trip", a "mode" or a "swap".

    `text` is the message of a fault or a skip, a new mode's name, or new guard settings as JSON.
    """

    name: str
    tick: int
    time_ns: int
    cause: Cause | None
    text: str


@dataclass(frozen=True, eq=False, repr=False)
class Recording:
    """A run, as `read_recording` gives it. Every array has a row for each tick.

    inputs, outputs, channels: The values under their full names, as float64. A row that had none is NaN.
    ports: Their labels, such as `element_names`, under the same names.
    tick, time_ns, period_ns: Each tick's number, when it sampled its inputs, and the time that it stood for, or 0.
    status: How each ended, as the number of a `Status`.
    mode: A robot's mode, as its place among `modes`; or else -1.
    measured_ns: When each input was measured, or -1 if no loop was told.
    missed_deadlines, skipped_periods: Those since the tick before.
    wake_delay_ns, compute_ns, release_error_ns: The times that `Statistics` sums up.
    metadata: What was recorded, where and when.
    notes: What is lost or damaged.
    """

    inputs: dict[str, NDArray[np.float64]]
    outputs: dict[str, NDArray[np.float64]]
    channels: dict[str, NDArray[np.float64]]
    ports: dict[str, Port]
    tick: NDArray[np.int64]
    time_ns: NDArray[np.int64]
    period_ns: NDArray[np.int64]
    status: NDArray[np.int64]
    mode: NDArray[np.int64]
    measured_ns: dict[str, NDArray[np.int64]]
    missed_deadlines: NDArray[np.int64]
    skipped_periods: NDArray[np.int64]
    wake_delay_ns: NDArray[np.int64]
    compute_ns: NDArray[np.int64]
    release_error_ns: NDArray[np.int64]
    events: tuple[Event, ...]
    modes: tuple[str, ...]
    frequency: float | None
    metadata: dict[str, str]
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<spinal.Recording of {len(self.tick)} ticks and {len(self.events)} events: {', '.join(self.ports)}>"
