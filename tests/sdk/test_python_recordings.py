"""Recording from Python, and reading recordings into arrays."""

import numpy as np
import pytest
from support import ROOT
from wheels import DATA, PRELUDE, finish, flat, probe, refused, start_script

MS = 1_000_000


def test_steps_come_back_as_arrays(spinal, tmp_path):
    with probe(spinal) as instance:
        instance.record(path := tmp_path / "run.mcap", snapshot_interval=2)
        for tick in range(3):
            instance.run({"position": [tick, 2, 3]})
        battery = instance.channel("battery", ["volts", "amperes"])
        battery.write([24, 3])
        with refused("TENSOR_MISMATCH", "2 elements"):
            battery.write(24)
        with refused("NON_FINITE"):
            instance.run({"position": [np.nan, 2, 3]})
        instance.run({"position": [4, 2, 3]})
        instance.trip()
        statistics = instance.stop_recording()
        assert statistics.written > 5 and (statistics.dropped, statistics.has_failed) == (0, False)
        with refused("EXPIRED"):
            battery.write([0, 0])

    run = spinal.read_recording(path)
    assert flat(run.tick) == [0, 1, 2, 3, 4] and flat(run.status) == [0, 0, 0, spinal.Status.NON_FINITE, 0]
    assert run.inputs["probe/position"].shape == (5, 1, 3) and run.outputs["probe/chunk"].shape == (5, 4, 3)
    np.testing.assert_array_equal(run.inputs["probe/position"][:, 0, 0], [0, 1, 2, np.nan, 4])
    assert flat(run.outputs["probe/target"][:, 0, 0]) == [0, 1, 2, 2, 4]
    np.testing.assert_array_equal(run.channels["battery"][:, 0], [np.nan, np.nan, np.nan, 24, np.nan])
    assert run.ports["probe/target"] == instance.pipeline.outputs[0]
    assert run.ports["battery"].element_names == ("volts", "amperes")
    causes = {event.name: event.cause for event in run.events}
    assert (causes["skip"], causes["fault"]) == (spinal.Cause.NON_FINITE_INPUT, spinal.Cause.TRIPPED)
    assert (run.frequency, run.notes, run.metadata["fingerprint"]) == (50, (), instance.pipeline.fingerprint)
    assert spinal.check_trace(instance.pipeline, path).ticks == 5

    some = spinal.read_recording(path, ["target", "probe/gain"])
    assert list(some.ports) == ["probe/gain", "probe/target"] and not some.channels
    with refused("NOT_FOUND", "probe/target"):
        spinal.read_recording(path, ["torque"])


def test_a_robots_loop_records_its_modes_and_times(spinal, tmp_path):
    with spinal.Loop(spinal.Instance(spinal.Pipeline(DATA / "robot.yaml")), clock="manual") as loop:
        zeros = {port.name: np.zeros(port.shape) for port in loop.pipeline.inputs}
        loop.writer().commit(zeros | {"base_rotation": [1, 0, 0, 0]})
        loop.advance(0.02)
        assert loop.wait(loop.record(tmp_path / "run.mcap")) == 1
        loop.channel("own", ["value"]).write(7)
        loop.advance(0.02)
        loop.request_mode("stand")
        loop.advance(0.02)
    run = spinal.read_recording(tmp_path / "run.mcap")
    assert [run.modes[mode] for mode in run.mode] == ["damp", "stand"] and run.channels["own"][0] == 7
    assert flat(run.time_ns) == [20 * MS, 40 * MS] and flat(run.measured_ns["joint_pos"]) == [0, 0]
    assert [event.text for event in run.events if event.name == "mode"] == ["stand"]


def test_a_black_box_writes_only_at_a_fault(spinal, tmp_path):
    for trips in [False, True]:
        with probe(spinal) as instance:
            instance.record(tmp_path / "run.mcap", black_box=5)
            instance.run({"position": [1, 2, 3]})
            if trips:
                instance.trip()
        assert (tmp_path / "run.mcap").exists() == trips


def test_bad_files_and_options_are_refused(spinal, tmp_path):
    instance = probe(spinal)
    with refused("IO_ERROR"):
        instance.record(tmp_path / "absent/run.mcap")
    with refused("INVALID_ARGUMENT", "option 'queue_bytes'"):
        instance.record(tmp_path / "run.mcap", queue_bytes=-1)
    with refused("INVALID_ARGUMENT", "not recording"):
        instance.channel("own", ["value"])
    for name in [*spinal.RecordOptions.__annotations__, "unknown"]:
        with pytest.raises(TypeError, match=f"option '{name}'") as caught:
            instance.record(tmp_path / "run.mcap", **{name: "text"})
        assert ("no such option" in str(caught.value)) == (name == "unknown")
    with refused("INVALID_FILE"):
        spinal.read_recording(DATA / "tiny/policy.onnx")


def test_empty_cut_and_old_recordings_are_read(spinal, tmp_path):
    with probe(spinal) as instance:
        instance.record(tmp_path / "empty.mcap")
    assert spinal.read_recording(tmp_path / "empty.mcap").outputs["probe/target"].shape == (0, 1, 3)

    old = ROOT / "tests/released/8bcf414/files/quadruped.mcap"
    (tmp_path / "cut.mcap").write_bytes(old.read_bytes()[: old.stat().st_size * 3 // 4])
    whole, cut = spinal.read_recording(old), spinal.read_recording(tmp_path / "cut.mcap")
    assert whole.metadata["format"] == "1" and 0 < len(cut.tick) < len(whole.tick) and cut.notes
    name = next(iter(whole.inputs))
    np.testing.assert_array_equal(cut.inputs[name], whole.inputs[name][: len(cut.tick)])


def test_pythons_exit_finishes_recordings(spinal, environment, tmp_path):
    script = """
    instance, loop = probe(), spinal.Loop(probe(), period=0.001)
    instance.record(sys.argv[1])
    instance.step()
    loop.record(sys.argv[2])
    loop.start()
    while loop.statistics().ticks < 3:
        time.sleep(0.01)
    # This keeps both from ever being freed.
    threading.Thread(target=lambda *kept: time.sleep(1e6), args=[instance, loop], daemon=True).start()
    """
    paths = [tmp_path / "steps.mcap", tmp_path / "loop.mcap"]
    assert finish(start_script(environment, PRELUDE + script, *paths)) == ("", "")
    for run in map(spinal.read_recording, paths):
        assert len(run.tick) > 0 and run.notes == ()
