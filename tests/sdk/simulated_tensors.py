"""Hands CUDA tensors to Spinal as a GPU library would, on the simulated driver. It runs work only when something waits
for it, so a missing wait gives wrong values."""

import ctypes
import sys
from ctypes import byref, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p

import numpy as np
import spinal

driver = ctypes.CDLL("libcuda.so.1")
LEGACY, NON_BLOCKING = 1, 1


def call(name, *arguments):
    assert getattr(driver, name)(*arguments) == 0, name


def create(name, *arguments):
    call(name, byref(handle := c_void_p()), *arguments)
    return handle


call("cuInit", 0)
call("cuCtxPushCurrent_v2", create("cuDevicePrimaryCtxRetain", 0))


class Stream:
    def __init__(self):
        self.cuda_stream = create("cuStreamCreate", NON_BLOCKING).value


class Managed(ctypes.Structure):
    _fields_ = (
        *[("data", c_void_p), ("device_type", ctypes.c_int), ("device_id", ctypes.c_int), ("ndim", ctypes.c_int)],
        *[("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16), ("shape", ctypes.POINTER(c_int64))],
        *[("strides", c_void_p), ("byte_offset", c_uint64), ("context", c_void_p), ("deleter", c_void_p)],
    )


class Tensor:
    """Three floats, whose library works on the stream `own`."""

    def __init__(self, own):
        self.data, self.own, self.asked = create("cuMemAlloc_v2", c_size_t(12)), c_void_p(own), []
        self.managed = Managed(self.data, 2, 0, 1, 2, 32, 1, (c_int64 * 1)(3))

    def fill(self, value):
        call("cuMemsetD32Async", self.data, int(np.float32(value).view(np.int32)), c_size_t(3), self.own)

    def values(self):
        call("cuMemcpyDtoHAsync_v2", host := (ctypes.c_float * 3)(), self.data, c_size_t(12), self.own)
        call("cuStreamSynchronize", self.own)
        return list(host)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None):
        self.asked.append(stream)
        if stream != -1:
            call("cuEventRecord", event := create("cuEventCreate", 0), self.own)
            call("cuStreamWaitEvent", c_void_p(stream), event, 0)
        new = ctypes.pythonapi.PyCapsule_New
        new.restype = ctypes.py_object
        return new(byref(self.managed), b"dltensor", None)


def probe():
    instance = spinal.Instance(spinal.Pipeline(sys.argv[1], device=sys.argv[2]))
    instance.write("gain", 2)
    instance.write("index", 0)
    return instance


def values_that_are_written_follow_their_own_stream():
    instance, other = probe(), Stream()
    position = Tensor(Stream().cuda_stream)
    for value, stream in enumerate([None, 0, other, other.cuda_stream]):
        position.fill(value)
        assert instance.run({"position": position}, stream=stream)["probe/target"].tolist() == [[2 * value] * 3]
    assert position.asked == [LEGACY, LEGACY, other.cuda_stream, other.cuda_stream]
    target = Tensor(Stream().cuda_stream)
    target.fill(-1)
    assert instance.read("target", target).values() == [6] * 3


def bound_tensors_follow_the_stream(stream):
    instance = probe()
    position, target = (Tensor(stream.cuda_stream if stream else 0) for _ in range(2))
    instance.bind_input("position", position)
    instance.bind_output("target", target)
    position.fill(1)
    instance.step(stream=stream)
    assert target.values() == [2] * 3
    position.fill(2)
    tick = instance.submit(stream=stream)
    assert target.values() == [4] * 3
    instance.wait(tick)
    # Without the ordering, the tick sees the old values: so the rest of this shows something.
    if stream:
        position.fill(3)
        instance.step(stream=-1)
        assert target.values() == [4] * 3


def a_writer_follows_the_stream():
    stream = Stream()
    position, target = Tensor(stream.cuda_stream), Tensor(stream.cuda_stream)
    with spinal.Loop(probe(), clock="manual") as loop:
        writer, reader = loop.writer(["position"]), loop.reader()
        writer.bind("position", position)
        reader.bind("target", target)
        position.fill(4)
        writer.commit(stream=stream)
        loop.advance(0.01)
        assert reader.read().ok and target.values() == [8] * 3


def a_wait_for_a_late_gpu_times_out():
    instance = probe()
    instance.write("position", [1, 1, 1])
    driver.simulated_stall(True)
    tick = instance.submit()
    try:
        instance.wait(tick, 0.05)
        sys.exit("the wait did not time out")
    except spinal.Timeout:
        driver.simulated_stall(False)
    instance.wait(tick)
    assert instance.read("target").tolist() == [[2] * 3]


values_that_are_written_follow_their_own_stream()
bound_tensors_follow_the_stream(None)
bound_tensors_follow_the_stream(Stream())
a_writer_follows_the_stream()
if sys.argv[2] == "cuda":
    a_wait_for_a_late_gpu_times_out()
print("ordered")
