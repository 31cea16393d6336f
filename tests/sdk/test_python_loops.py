"""Loops from Python, and what threads, signals and Python's exit may do to any object."""

import logging
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from wheels import DATA, DOUBLED, PRELUDE, RELAY, finish, flat, probe, refused, start_script

MS = 1_000_000
# Nothing here is timed. This only turns a hang into a failure.
PATIENCE = 120


@pytest.fixture
def loop(spinal):
    with spinal.Loop(probe(spinal), clock="manual", latency=0.005) as loop:
        yield loop


def test_writers_and_readers_move_data(spinal, loop):
    position, target = np.array([3.0, 2, 1]), np.zeros(3)
    writer, reader = loop.writer(["position"]), loop.reader()
    writer.bind("position", position, names=["ankle", "knee", "hip"])
    reader.bind("target", target)
    with refused("UNBOUND", "probe/position"):
        loop.check_inputs()
    assert reader.read().status is spinal.Status.NOT_READY
    assert writer.commit() == 1
    loop.advance(0.03)
    reading = reader.wait(0)
    assert reading == spinal.Reading(spinal.Status.OK, "", 2, 1, 20 * MS, 25 * MS, None, None, False) and reading.ok
    assert flat(target) == flat(reader.get("total")) == [1, 2, 3]
    with pytest.raises(TimeoutError, match="anything new"):
        reader.wait(0.03)

    writer.commit({"position": position})
    position[:] = 0
    assert writer.commit() == 3
    loop.advance(0.02)
    assert reader.read().ok and flat(target) == [3, 2, 1] and writer.latched == 3
    statistics = loop.statistics()
    assert (statistics.ticks, statistics.compute.count, loop.now_ns()) == (3, 3, 50 * MS)
    with refused("BUSY", "has a writer"):
        loop.writer([0])
    writer.close()
    loop.writer([0])


def test_a_chunk_is_sampled(loop):
    loop.writer(["position"]).commit({"position": [0, 10, 20]})
    reader, row = loop.reader(), np.zeros(3)
    loop.advance(0.015)
    with refused("UNBOUND", "bind_row"):
        reader.sample("chunk")
    reader.bind_row("chunk", row)
    assert reader.sample("chunk", interpolate=True).ok and flat(row) == [1.5, 11.5, 21.5]
    assert reader.sample("chunk", 15 * MS, offset=-0.03).is_past_end and flat(row) == [3, 13, 23]


def test_a_reader_gets_any_type(spinal):
    with spinal.Loop(spinal.Instance(spinal.Pipeline(RELAY)), clock="manual") as loop:
        loop.writer().commit({port.name: np.full(port.shape, 3) for port in loop.pipeline.inputs})
        reader = loop.reader()
        with refused("NOT_READY"):
            reader.get("half")
        loop.advance(0.01)
        reader.read()
        assert (reader.get("half").dtype, flat(reader.get("half"))) == (np.float16, [3, 3])


def test_requests_and_guards(spinal, loop, caplog):
    writer, reader = loop.writer(["position"]), loop.reader()
    writer.commit({"position": [1, 2, 3]})
    loop.set_guards(spinal.Guards(loop.pipeline).safe_values("target", 7).max_input_age("position", 0.1, "latch"))
    loop.advance(0.01)
    assert loop.wait(loop.pause()) == 1 and reader.read().status is spinal.Status.PAUSED
    loop.resume()
    loop.trip()
    assert reader.read().fault.cause is spinal.Cause.TRIPPED and flat(reader.get("target")) == [7, 7, 7]
    loop.wait(loop.clear())
    loop.advance(1)
    reading = reader.read()
    assert reading.fault.cause is spinal.Cause.STALE_INPUT and "older" in reading.message and "older" in caplog.text
    loop.wait(loop.reset())
    writer.commit(time_ns=loop.now_ns())
    loop.advance(0.02)
    assert reader.read().ok and flat(reader.get("total")) == [0, 0, 0]


def test_a_swap_and_its_refusals_lose_no_instance(spinal, loop):
    loop.writer(["position"]).commit({"position": [1, 2, 3]})
    reader, other = loop.reader(), spinal.Instance(spinal.Pipeline(RELAY))
    with refused("TENSOR_MISMATCH"):
        loop.swap(other)
    with refused("INVALID_ARGUMENT", "latency"):
        spinal.Loop(other, latency=1)
    other.bind_input("goal", np.zeros(2))
    with refused("INVALID_ARGUMENT", "unbind"):
        spinal.Loop(other)
    assert other.fault is None

    loop.advance(0.01)
    old = loop.reclaim(loop.swap(doubled := probe(spinal, DOUBLED)))
    loop.advance(0.02)
    assert reader.read().ok and flat(reader.get("target")) == [2, 4, 6]
    assert flat(old.run({"position": [0, 0, 0], "gain": 1, "index": 0})["probe/total"]) == [1, 2, 3]
    with refused("INVALID_ARGUMENT", "belongs to a loop"):
        doubled.step()
    assert loop.take_instance().pipeline.fingerprint == doubled.pipeline.fingerprint
    for call in [loop.start, loop.trip, loop.reader, loop.take_instance, lambda: [reader.wait() for _ in range(3)]]:
        with refused("INVALID_ARGUMENT", "closed"):
            call()


def test_a_robots_loop_grants_and_refuses_modes(spinal):
    with spinal.Loop(spinal.Instance(spinal.Pipeline(DATA / "robot.yaml")), clock="manual") as loop:
        zeros = {port.name: np.zeros(port.shape) for port in loop.pipeline.inputs}
        loop.writer().commit(zeros | {"base_rotation": [1, 0, 0, 0]})
        with refused("NOT_FOUND", "stand"):
            loop.request_mode("dance")
        with refused("NOT_ALLOWED"):
            loop.wait(loop.request_mode("walk"))
        loop.wait(loop.request_mode("stand"))
        loop.advance(0.01)
        assert loop.reader().read().mode == "stand"


def test_a_feed_gives_an_input(spinal, loop):
    loop.add_feed(spinal.Loop(probe(spinal, DOUBLED), clock="manual", period=0.1), {"target": "position"})
    [feed] = loop.feeds
    feed.writer(["position"]).commit({"position": [1, 2, 3]})
    loop.advance(0.01)
    assert (reader := loop.reader()).read().ok and flat(reader.get("target")) == [2, 4, 6]
    with refused("BUSY", "a feed"):
        feed.take_instance()


def test_a_triggered_loop_runs_on_its_own_thread(spinal):
    with spinal.Loop(probe(spinal), triggered=True, cpus=[1000]) as loop:
        loop.set_guards(spinal.Guards(loop.pipeline).max_output_age(0, "off"))
        loop.writer(["position"]).commit({"position": [1, 2, 3]})
        reader = loop.reader()
        loop.start()
        loop.trigger()
        assert reader.wait(PATIENCE).sequence == 1 and flat(reader.get("target")) == [1, 2, 3]
        assert loop.real_time.affinity.startswith("refused: ") and loop.real_time.priority == "not asked"


def test_a_running_loops_faults_are_logged_with_no_call(spinal):
    class Handler(logging.Handler):
        def emit(self, record):
            if "older" in record.getMessage():
                logged.set()

    logged, handler = threading.Event(), Handler()
    logging.getLogger("spinal").addHandler(handler)
    with spinal.Loop(probe(spinal)) as loop:
        loop.set_guards(spinal.Guards(loop.pipeline).max_input_age("position", 0.3, "latch"))
        loop.writer(["position"]).commit({"position": [1, 2, 3]})
        loop.start()
        assert logged.wait(PATIENCE)
    logging.getLogger("spinal").removeHandler(handler)


def test_the_loop_ticks_and_warns_while_python_holds_the_gil(environment):
    script = """
    instance = probe()
    instance.write("index", 9)
    loop = spinal.Loop(instance, period=0.001, epoch_ns=time.monotonic_ns() + 200_000_000)
    loop.start()
    # Through PyDLL, a C function keeps the GIL.
    ctypes.PyDLL(None).sleep(3)
    print(loop.statistics().ticks)
    """
    ticks, complaints = finish(start_script(environment, PRELUDE + script))
    assert int(ticks) > 100 and "skipped" in complaints


def test_a_step_releases_the_gil(environment):
    script = """
    instance, has_run = probe(), []
    sys.setswitchinterval(1e6)
    go = threading.Event()
    threading.Thread(target=lambda: has_run.append(go.wait())).start()
    go.set()
    while not has_run:
        instance.step()
    print("released")
    """
    assert finish(start_script(environment, PRELUDE + script))[0] == "released\n"


@pytest.mark.parametrize("wait", ["loop.reader().wait()", "loop.advance(1e8)", "loop.wait(loop.pause())"])
def test_ctrl_c_ends_a_wait(environment, wait):
    script = f"""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    loop = spinal.Loop(probe(), clock="manual", latency=0.01)
    # The first tick is under way, and stays so.
    loop.advance(0.001)
    try:
        threading.Timer(0.2, print, ["waiting"], {{"flush": True}}).start()
        {wait}
    except KeyboardInterrupt:
        print("interrupted")
    """
    process = start_script(environment, PRELUDE + script)
    assert process.stdout.readline() == "waiting\n"
    process.send_signal(signal.SIGINT)
    assert finish(process)[0] == "interrupted\n"


def test_python_exits_while_threads_use_everything(environment):
    script = """
    instance, loop = probe(), spinal.Loop(probe(), period=0.001)
    instance.bind_output("target", np.zeros(3))
    reader = loop.reader()
    loop.start()

    def repeat(call):
        while True:
            call()

    for call in [instance.step, instance.save, reader.wait, reader.read, loop.statistics]:
        threading.Thread(target=repeat, args=[call], daemon=True).start()
    time.sleep(0.05)
    """
    for _ in range(3):
        assert finish(start_script(environment, PRELUDE + script)) == ("", "")


def test_a_forked_child_ends_and_leaves_the_loop_running(environment):
    script = """
    loop = spinal.Loop(probe(), period=0.001)
    loop.start()
    if (child := os.fork()) == 0:
        probe().step()
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
    before = loop.statistics().ticks
    while loop.statistics().ticks == before:
        time.sleep(0.01)
    """
    finish(start_script(environment, PRELUDE + script))


def test_a_trip_gets_through_while_another_thread_steps(spinal):
    instance = spinal.InferenceManager(DATA / "quadruped").instance
    target = np.zeros(instance.pipeline.outputs[0].shape)
    instance.bind_output(0, target)
    instance.set_guards(spinal.Guards(instance.pipeline).non_finite_state("off").safe_values(0, 7))
    instance.write(next(port.name for port in instance.pipeline.inputs if port.shape[-1] == 4), [0, 0, 0, 1])

    def step_until_refused():
        with refused("FAULTED", "tripped"):
            while True:
                instance.step()
                has_stepped.set()

    with ThreadPoolExecutor() as pool:
        for _ in range(10):
            has_stepped = threading.Event()
            stepping = pool.submit(step_until_refused)
            assert has_stepped.wait(PATIENCE)
            instance.trip()
            stepping.result(PATIENCE)
            assert (target == 7).all()
            instance.clear()


def test_closing_ends_another_threads_wait(spinal):
    loop = spinal.Loop(probe(spinal), triggered=True)
    with ThreadPoolExecutor() as pool:
        for closed in ["reader", "loop"]:
            reader = loop.reader()
            waiting = pool.submit(lambda reader: [reader.wait() for _ in range(9)], reader)
            for _ in range(5):
                reader.read()
            (reader if closed == "reader" else loop).close()
            with refused("INVALID_ARGUMENT", f"the {closed} is closed"):
                waiting.result(PATIENCE)


@pytest.mark.parametrize("seed", range(8))
def test_any_calls_from_four_threads_give_results_or_errors(spinal, seed, tmp_path):
    instance, loop = probe(spinal), spinal.Loop(probe(spinal), period=0.001, clock=["monotonic", "manual"][seed % 2])
    writer, reader, guards = loop.writer(["position"]), loop.reader(), spinal.Guards(instance.pipeline)
    recorder = [loop, instance][seed // 4]
    recorder.record(tmp_path / "run.mcap")
    calls = [
        *[instance.step, instance.trip, instance.clear, instance.reset, instance.warm, writer.commit, reader.read],
        *[loop.start, loop.stop, loop.trip, loop.clear, loop.pause, loop.resume, loop.reader, loop.statistics],
        lambda: instance.bind_input(0, np.ones(3)),
        lambda: instance.bind_output(0, np.ones(3)),
        lambda: instance.run({"position": np.ones(3)}),
        lambda: instance.restore(instance.save()),
        lambda: instance.set_guards(guards.limits(0, -1, np.ones(3), "clamp")),
        lambda: loop.set_guards(guards.safe_values(0, 0)),
        lambda: loop.reclaim(loop.swap(spinal.Instance(instance.pipeline)), 0.002),
        lambda: loop.advance(0.002),
        lambda: writer.bind(0, np.ones(3)),
        lambda: reader.bind(0, np.ones(3)),
        lambda: reader.wait(0.001),
        lambda: recorder.stop_recording() and recorder.record(tmp_path / "run.mcap"),
        lambda: recorder.channel("own", ["value"]).write(1),
    ]
    ends = [instance.close, loop.close, loop.take_instance, writer.close, reader.close, lambda: loop.swap(instance)]

    def call_at_random(thread):
        chooser, successes = random.Random(4 * seed + thread), 0
        for turn in range(400):
            try:
                chooser.choice(ends if turn > 300 and chooser.random() < 0.05 else calls)()
                successes += 1
            except spinal.Error as error:
                assert error.status is not spinal.Status.INTERNAL_ERROR
        return successes

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(call_at_random, range(4), timeout=PATIENCE)) > 400
    loop.close()
