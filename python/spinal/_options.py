"""The keywords of loading and of recording."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

FilePath = str | os.PathLike[str]


class LoadOptions(TypedDict, total=False):
    """The options of `Pipeline`, `inspect` and `InferenceManager`. None stands for the default.

    device: "cpu", "cuda" or "cuda:N", or a device of PyTorch's or Warp's. One that is absent is an error.
    engine: "native" refuses a model that needs ONNX Runtime, and "ort" runs every ONNX model there.
    recipe: Gives a model the recipe that its config or its metadata holds.
    joint_names: Names the joints of a recipe that has no names, in the robot's order.
    guards: A YAML file whose `guards` section the instances start with.
    batch: The length of a bare model's symbolic batch axis.
    shapes: The shapes of inputs, where the model leaves them open.
    feedback: For a bare model's output, the input that it becomes at the next tick.
    seed: Where the models' random numbers start.
    weights: "int16" rounds weights of float32 to half their size.
    threads: How many threads share a tick's large steps. Any number gives the same bits.
    worker_cpus, worker_priority: The CPUs and the SCHED_FIFO priority of all those threads but the caller's.
    arena_limit: The most bytes of working memory that an instance may have.
    loop_budget: How often the loops of one Warp operation may turn before its tick fails.
    portable: Runs networks without SIMD instructions.
    allow_outside_paths: Lets a description or a model name files outside its own folder.
    ort_library: ONNX Runtime's library, or its folder.
    accept_ort_telemetry: Allows an ONNX Runtime that uploads telemetry.
    """

    device: object
    engine: Literal["auto", "native", "ort"] | None
    recipe: bool | None
    joint_names: Sequence[str] | None
    guards: FilePath | None
    batch: int | None
    shapes: Mapping[str, Sequence[int]] | None
    feedback: Mapping[str, str] | None
    seed: int | None
    weights: Literal["f32", "int16"] | None
    threads: int | None
    worker_cpus: Sequence[int] | None
    worker_priority: int | None
    arena_limit: int | None
    loop_budget: int | None
    portable: bool | None
    allow_outside_paths: bool | None
    ort_library: FilePath | None
    accept_ort_telemetry: bool | None


class RecordOptions(TypedDict, total=False):
    """The options of `Instance.record` and `Loop.record`. None stands for the default.

    black_box: Keeps so many seconds of the past in memory, and writes a file only at a fault.
    max_file_bytes: Moves the file aside before it grows past this size, and goes on in a new one.
    max_total_bytes: Deletes the oldest files that were moved aside, those of earlier runs too, to stay within this size.
    queue_bytes: The size of the queue to the file. While it is full, records are dropped.
    snapshot_interval: The most ticks from one snapshot to the next.
    """

    black_box: float | None
    max_file_bytes: int | None
    max_total_bytes: int | None
    queue_bytes: int | None
    snapshot_interval: int | None
