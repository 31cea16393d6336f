"""Pipelines, instances, tensors, guards and traces, from Python."""

import gc
import logging
import pickle
import shutil
import weakref

import ml_dtypes
import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file
from wheels import DATA, DOUBLED, PLAIN, RELAY, flat, probe, refused


def test_a_pipeline_describes_itself(spinal):
    pipeline = spinal.Pipeline(PLAIN)
    position, chunk = pipeline.inputs[0], pipeline.outputs[3]
    assert (position.name, position.short_name, position.dtype) == ("probe/position", "position", "float32")
    assert (position.shape, position.element_names) == ((1, 3), ("hip", "knee", "ankle"))
    assert (chunk.axes[0].is_temporal, chunk.axes[0].period) == (True, 0.01)
    assert (pipeline.frequency, pipeline.is_real_time, pipeline.modes) == (50, True, ())
    in_memory = spinal.Pipeline.from_memory({file.name: file.read_bytes() for file in PLAIN.iterdir()})
    assert in_memory.fingerprint == pipeline.fingerprint != spinal.Pipeline(DOUBLED).fingerprint
    assert spinal.inspect(PLAIN)["feedback"] == [{"from": "probe/next_state", "to": "probe/state"}]
    assert spinal.doctor()["checks"][0]["name"] == "simd"


def test_options_reach_the_loader(spinal):
    bare = spinal.Pipeline(PLAIN / "probe.onnx", feedback={"next_state": "state"}, engine="native", seed=None)
    assert [port.name for port in bare.inputs] == ["position", "gain", "index"]
    assert spinal.inspect(DATA / "quadruped", portable=True)["simd"] != spinal.inspect(DATA / "quadruped")["simd"]
    with refused("LIMIT_EXCEEDED"):
        spinal.Pipeline(DATA / "quadruped", arena_limit=16, engine="native")
    with refused("INVALID_ARGUMENT", "cuda:N"):
        spinal.Pipeline(PLAIN, device="gpu")
    with refused("INVALID_ARGUMENT", "'native'"):
        spinal.Pipeline(PLAIN, engine="fast")
    with pytest.raises(TypeError, match="option 'thread'"):
        spinal.Pipeline(PLAIN, thread=2)
    # The loader knows every option that the type lists.
    for name in spinal.LoadOptions.__annotations__:
        with pytest.raises((TypeError, spinal.Error)) as caught:
            spinal.Pipeline(PLAIN, **{name: object()})
        assert "no such option" not in str(caught.value)


def test_exceptions_carry_the_status(spinal, tmp_path):
    with refused("IO_ERROR", "absent") as caught:
        spinal.Pipeline(tmp_path / "absent")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, OSError) and (copy.status, str(copy)) == (spinal.Status.IO_ERROR, str(caught.value))
    with pytest.raises(ValueError, match="probe/position"):
        probe(spinal).write("posture", 0)
    with refused("UNBOUND", "probe/position"):
        probe(spinal).step()


def test_run_returns_new_arrays_and_keeps_feedback(spinal):
    instance = probe(spinal)
    first, second = instance.run({"position": [1, 2, 3]}), instance.run({"probe/gain": 2})
    assert list(first) == ["probe/target", "probe/total", "probe/picked", "probe/chunk"]
    assert (first["probe/target"].dtype, first["probe/target"].shape) == (np.float32, (1, 3))
    assert [flat(tick["probe/target"]) for tick in (first, second)] == [[1, 2, 3], [2, 4, 6]]
    assert flat(second["probe/total"]) == [1, 2, 3]


def test_bound_arrays_are_used_in_place_by_name(spinal):
    instance, table = probe(spinal), np.full((4, 2), -1.0)
    instance.bind_input("position", table[:, 0], names=["ankle", "neck", "hip", "knee"])
    instance.bind_output("target", table[::-1, 1], names=["hip", "knee", "ankle", "neck"])
    for ankle in [3, 30]:
        table[:, 0] = ankle, 9, 1, 2
        instance.step()
        assert flat(table[:, 1]) == [-1, ankle, 2, 1]
    with refused("NOT_FOUND", "knee"):
        instance.bind_input("position", np.zeros(2), names=["hip", "ankle"])
    # The binding that was there still is.
    table[0, 0] = 5
    instance.step()
    assert table[1, 1] == 5


def test_binding_sets_and_the_status_word(spinal):
    instance, status, target = probe(spinal), np.full(1, -1, np.int32), np.zeros(3)
    instance.bind_input(0, np.ones(3), binding_set=1)
    instance.bind_output(0, target, binding_set=1)
    instance.bind_status(status, binding_set=1)
    instance.wait(instance.submit(binding_set=1))
    assert (flat(target), status[0]) == ([1, 1, 1], 0)
    instance.write("index", 7)
    with refused("TICK_FAILED"):
        instance.step(binding_set=1)
    assert status[0] == spinal.Status.TICK_FAILED
    with refused("INVALID_ARGUMENT", "binding set 8"):
        instance.step(binding_set=8)


@pytest.mark.parametrize("end", ["unbind", "rebind", "close", "forget"])
def test_a_bound_array_lives_as_long_as_its_binding(spinal, end):
    instance, position = probe(spinal), np.array([1.0, 2, 3])
    instance.bind_input("position", position)
    alive = weakref.ref(position)
    del position
    gc.collect()
    assert alive() is not None and flat(instance.run({})["probe/target"]) == [1, 2, 3]
    if end == "close":
        instance.close()
    elif end == "forget":
        del instance
    else:
        instance.bind_input("position", None if end == "unbind" else np.zeros(3))
    assert alive() is None


def test_a_tensors_end_may_call_back(spinal):
    instance, position, faults = probe(spinal), np.zeros(3), []
    instance.bind_input("position", position)
    weakref.finalize(position, lambda: faults.append(instance.fault))
    del position
    instance.bind_input("position", None)
    assert faults == [None]


def read_only(array):
    array.flags.writeable = False
    return array


def test_values_of_any_layout_are_written(spinal):
    packed = np.array([(0, 1), (0, 2), (0, 3)], dtype=[("flag", "u1"), ("value", "<f4")])
    instance = probe(spinal)
    arrays = [np.array([1, 2, 3], dtype) for dtype in [">f8", "f2", "u1", ml_dtypes.bfloat16]]
    for values in [(1, 2, 3), [[1.0, 2, 3]], packed["value"], read_only(np.arange(1.0, 4)), *arrays]:
        instance.write("position", [0, 0, 0])
        assert flat(instance.run({"position": values})["probe/target"]) == [1, 2, 3]


def test_tensors_that_would_go_wrong_are_refused(spinal):
    instance = probe(spinal)
    with pytest.raises(TypeError, match="no memory to share"):
        instance.bind_input("position", [1, 2, 3])
    with pytest.raises(TypeError, match="expected numbers"):
        instance.write("position", "123")
    with pytest.raises(TypeError, match="name or index"):
        instance.write(1.5, 0)
    with refused("NOT_FOUND", "no input 3"):
        instance.write(3, 0)
    with refused("INVALID_ARGUMENT", "read-only"):
        instance.bind_output("target", read_only(np.zeros(3)))
    with refused("TENSOR_MISMATCH", "no floats"):
        instance.bind_output("target", np.array([0, 0, 0]))
    with refused("TENSOR_MISMATCH", "round them"):
        instance.write("index", 0.5)
    with refused("TENSOR_MISMATCH", "[1, 3]"):
        instance.write("position", np.zeros(4))
    with refused("NOT_READY"):
        instance.read("target")
    with refused("INVALID_ARGUMENT", "no duration"):
        instance.step(elapsed=float("nan"))


def test_guards_shape_and_latch(spinal, caplog):
    instance = probe(spinal)
    guards = spinal.Guards(instance.pipeline).limits("target", -1, {"knee": 2, "hip": 1, "ankle": 3}, "clamp")
    guards.input_limits("position", -100, [100, 100, 50], "latch").safe_values("target", np.array([7, 8, 9]))
    instance.set_guards(guards)
    assert flat(instance.run({"position": [9, 9, 9]})["probe/target"]) == [1, 2, 3]
    with refused("OUT_OF_BOUNDS", "ankle"):
        instance.run({"position": [60, 60, 60]})
    assert instance.fault == spinal.Fault(spinal.Cause.INPUT_LIMIT, 1, 0, 2, 60, False)
    assert flat(instance.read("target")) == [7, 8, 9]
    assert [(record.name, record.levelno) for record in caplog.records] == [("spinal", logging.ERROR)]
    instance.clear()
    assert flat(instance.run({"position": [0, 0, 0]})["probe/target"]) == [0, 0, 0]
    with refused("INVALID_ARGUMENT", "'latch'"):
        guards.non_finite_state("stop")


def test_blends_and_rates_go_by_seconds(spinal):
    instance = spinal.Instance(spinal.Pipeline(RELAY))
    guards = spinal.Guards(instance.pipeline).period(0.5).blend("blended", 2, pose=0)
    guards.blend_from_input("echo", 1, "joints").rate_limit("limited", 2, "clamp")
    instance.set_guards(guards.max_tilt("gravity", 1, "latch").unit_length("gravity", 0.1, "skip"))
    inputs = {"goal": [8, 8], "slope": 0, "joints": [4, 0, 2], "pose": np.zeros((2, 7)), "gravity": [0, 0, -1]}
    outputs = instance.run(inputs)
    assert (flat(outputs["relay/blended"]), flat(outputs["relay/echo"])) == ([2, 2], [5, 6])
    assert (outputs["relay/coarse"].dtype, outputs["relay/half"].dtype) == (np.int32, np.float16)
    instance.write("goal", [0, 0])
    instance.step(elapsed=0.25)
    assert flat(instance.read("limited")) == [7.5, 7.5]
    with refused("OUT_OF_BOUNDS", "length"):
        instance.run({"gravity": [0, 0, -2]})
    with refused("OUT_OF_BOUNDS", "tilted"):
        instance.run({"gravity": [1, 0, 0]})


def test_a_snapshot_restores_the_state(spinal):
    instance, other = probe(spinal), probe(spinal)
    instance.run({"position": [1, 2, 3]})
    other.restore(snapshot := instance.save())
    assert flat(other.run({"position": [0, 0, 0]})["probe/total"]) == [1, 2, 3]
    with refused("INVALID_FILE"):
        other.restore(snapshot[:-1])
    other.reset()
    assert flat(other.run({})["probe/total"]) == [0, 0, 0]


def test_a_robot_changes_its_mode(spinal):
    robot = spinal.Instance(spinal.Pipeline(DATA / "robot.yaml"))
    inputs = {port.name: np.zeros(port.shape) for port in robot.pipeline.inputs} | {"base_rotation": [1, 0, 0, 0]}
    assert flat(robot.run(inputs)["kd"]) == [2] * 12
    with refused("NOT_ALLOWED", "cannot follow 'damp'"):
        robot.request_mode("walk")
    robot.request_mode("stand")
    assert (robot.pipeline.modes, robot.mode) == (("damp", "stand", "walk"), "stand")
    robot.trip()
    assert (robot.mode, robot.fault.cause) == ("damp", spinal.Cause.TRIPPED)


def test_a_closed_instance_says_so(spinal):
    with probe(spinal) as instance:
        pass
    instance.close()
    for call in [instance.step, instance.trip, instance.save, lambda: instance.bind_input(0, np.zeros(3))]:
        with refused("INVALID_ARGUMENT", "closed"):
            call()


def test_warnings_at_load_are_logged(spinal, caplog):
    pipeline = spinal.Pipeline(DATA / "deployments/metadata/policy.onnx")
    assert pipeline.warnings and all(warning in caplog.text for warning in pipeline.warnings)


def test_the_inference_manager_behaves_as_leapps(spinal, tmp_path):
    manager = spinal.InferenceManager(model_path=str(PLAIN / "probe.yaml"))
    assert manager.inputs == ["probe/position", "probe/gain", "probe/index"] and len(manager.outputs) == 4
    assert flat(manager.run_policy({"probe/position": np.ones((1, 3))})["probe/target"]) == [0, 0, 0]
    manager.set_input_value("probe", "gain", np.array([2.0]))
    assert flat(manager({})["probe/target"]) == [2, 2, 2]
    assert np.isnan(manager({"probe/gain": np.nan})["probe/target"]).all()
    manager.reset()
    assert not any(manager({})[name].any() for name in ["probe/target", "probe/total"])
    mock = manager.get_mock_input()
    assert [(value.dtype.name, value.shape) for value in mock.values()][1:] == [("float32", (1,)), ("int64", (1,))]
    with pytest.raises(FileNotFoundError):
        spinal.InferenceManager(tmp_path / "absent.yaml")


def test_a_trace_from_a_function_checks_a_pipeline(spinal, tmp_path):
    position = np.zeros(3, np.float32)

    def ticks():
        for tick in range(5):
            position[:] = tick
            yield {"position": position, "gain": np.float32(3), "index": 0}

    def policy(inputs):
        inputs["position"] *= inputs["gain"]
        return {"target": inputs["position"]}

    folder = shutil.copytree(PLAIN, tmp_path / "plain")
    spinal.save_trace(trace := folder / "trace.safetensors", policy, ticks())
    assert flat(load_file(trace)["position"][:, 0]) == [0, 1, 2, 3, 4]
    checked = spinal.check_trace(folder)
    assert (checked.passed, checked.ticks, checked.values, len(checked.notes)) == (True, 5, 15, 3)
    with refused("TRACE_MISMATCH", "tick 1, output 'probe/target'"):
        spinal.check_trace(DOUBLED, trace)
    assert spinal.Pipeline(DOUBLED).verify(trace).mismatch == spinal.Mismatch(1, "probe/target", 0, 6, 3)
    assert spinal.check_trace(DOUBLED, trace, atol=12).max_error == 12


def test_a_trace_that_cannot_be_saved_leaves_the_old_file(spinal, tmp_path):
    (path := tmp_path / "trace.safetensors").write_text("earlier")
    for ticks, words in [([], "at least one"), ([{"x": [1]}, {"x": [1, 2]}], "tick 1 has"), ([{"y": 0}], "both")]:
        with refused("INVALID_ARGUMENT", words):
            spinal.save_trace(path, lambda _: {"y": 1}, ticks)
    with pytest.raises(TypeError, match="function's result"):
        spinal.save_trace(path, lambda _: 1, [{"x": 1}])
    with refused("IO_ERROR", "cannot write"):
        spinal.save_trace(tmp_path / "absent/trace", lambda _: {"y": 1}, [{"x": 1}])
    assert path.read_text() == "earlier"


def test_bfloat16_is_read_as_float32_and_traced_as_itself(spinal, tmp_path):
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.BFLOAT16, [2]) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Neg", ["x"], ["y"])], "negate", [x], [y])
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]), tmp_path / "negate.onnx")
    got = spinal.InferenceManager(tmp_path / "negate.onnx")({"x": [1.5, -3]})["y"]
    assert (got.dtype, flat(got)) == (np.float32, [-1.5, 3])
    ticks = [{"x": np.array([1.5, 300], ml_dtypes.bfloat16)}]
    spinal.save_trace(tmp_path / "trace.safetensors", lambda inputs: {"y": -inputs["x"]}, ticks)
    assert spinal.check_trace(tmp_path / "negate.onnx", atol=0, rtol=0).values == 2
