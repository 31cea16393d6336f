"""The stand-in for LEAPP's InferenceManager."""

import errno
import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ._native import Guards, Instance, Pipeline
from ._options import FilePath, LoadOptions
from ._records import Port
from ._tensors import is_torch

if TYPE_CHECKING:
    from typing_extensions import Unpack


class InferenceManager:
    """Runs a LEAPP export as `leapp.InferenceManager` does, with no need for PyTorch.

    `model_path` is the export's YAML file, or anything else that `Pipeline` loads. As in LEAPP, an input is zero until
    it is given and then keeps its value, and NaN passes through. `instance` is the `Instance` behind it.
    """

    def __init__(self, model_path: FilePath, **options: "Unpack[LoadOptions]") -> None:
        if not os.path.exists(model_path):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(model_path))
        pipeline = Pipeline(model_path, **options)
        self.model_path = model_path
        self.instance = Instance(pipeline)
        self._inputs, self._outputs = pipeline.inputs, pipeline.outputs
        # Where the last inputs from PyTorch were, if the last inputs were PyTorch's.
        self._torch_device: object = None
        # Guards that a file asks for are left as they are.
        if not options.get("guards") and not pipeline.modes:
            self.instance.set_guards(_without_checks(pipeline))
        self.reset()

    @property
    def inputs(self) -> list[str]:
        """The names of the inputs, as `node/port`."""
        return [port.name for port in self._inputs]

    @property
    def outputs(self) -> list[str]:
        """The names of the outputs, as `node/port`."""
        return [port.name for port in self._outputs]

    def run_policy(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Runs one tick, and returns every output as a new array.

        If an input is a tensor of PyTorch's then so are the outputs, on that input's device.
        """
        if inputs:
            self._torch_device = next((value.device for value in inputs.values() if is_torch(value)), None)
        if self._torch_device is None:
            return self.instance.run(inputs)
        torch = sys.modules["torch"]
        for name, value in inputs.items():
            self.instance.write(name, value)
        self.instance.step()
        outputs = {
            port.name: torch.empty(port.shape, dtype=getattr(torch, port.dtype), device=self._torch_device)
            for port in self._outputs
        }
        return {name: self.instance.read(name, tensor) for name, tensor in outputs.items()}

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The same as `run_policy`."""
        return self.run_policy(inputs)

    def set_input_value(self, node_name: str, input_name: str, value: Any) -> None:
        """Gives one input its value for the coming ticks."""
        self.instance.write(f"{node_name}/{input_name}", value)

    def get_mock_input(self) -> dict[str, NDArray[Any]]:
        """Random values for every input: normal for floats, and from 0 to 255 for integers."""
        random = np.random.default_rng()

        def draw(port: Port) -> NDArray[Any]:
            values = random.normal(size=port.shape) if "float" in port.dtype else random.integers(256, size=port.shape)
            return np.asarray(values).astype(_numpy_type(port))

        return {port.name: draw(port) for port in self._inputs}

    def reset(self) -> None:
        """Returns the feedback to its initial values, and the inputs to zero."""
        self.instance.reset()
        for index, port in enumerate(self._inputs):
            self.instance.write(index, np.zeros(port.shape, _numpy_type(port)))


def _numpy_type(port: Port) -> str:
    return "float32" if port.dtype == "bfloat16" else port.dtype


def _without_checks(pipeline: Pipeline) -> Guards:
    guards = Guards(pipeline).non_finite_state("off")
    for index in range(len(pipeline.inputs)):
        guards.non_finite_input(index, "off")
    for index in range(len(pipeline.outputs)):
        guards.non_finite_output(index, "off")
    return guards
