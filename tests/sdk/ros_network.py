"""The node and an rclpy peer, on a DDS network of their own: loopback only, with no multicast."""

import json
import os
import queue
import signal
import socket
import subprocess
import sysconfig
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from support import ROOT, TARGET

ROS = TARGET / "ros-venv"
# The wheels' message libraries call into Python, even when C uses them.
LIBPYTHON = Path(sysconfig.get_config_var("LIBDIR"), sysconfig.get_config_var("INSTSONAME"))
PATIENCE = 60
OK, WARN, ERROR = range(3)

PROFILE = """<?xml version="1.0"?>
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors><transport_descriptor>
    <transport_id>loopback</transport_id><type>UDPv4</type>
    <interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList>
  </transport_descriptor></transport_descriptors>
  <participant profile_name="test" is_default_profile="true"><rtps>
    <userTransports><transport_id>loopback</transport_id></userTransports>
    <useBuiltinTransports>false</useBuiltinTransports>
    <defaultUnicastLocatorList>{data}</defaultUnicastLocatorList>
    <builtin>
      <metatrafficUnicastLocatorList>{discovery}</metatrafficUnicastLocatorList>
      <initialPeersList>{peer}</initialPeersList>
    </builtin>
  </rtps></participant>
</profiles>
"""


def library_path():
    return {"LD_LIBRARY_PATH": ":".join(map(str, [ROS / "lib", *ROS.glob("lib/*/*/ros_*.libs"), LIBPYTHON.parent]))}


def free_locators(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        ports = [each.getsockname()[1] for each in sockets]
    return [f"<locator><udpv4><address>127.0.0.1</address><port>{port}</port></udpv4></locator>" for port in ports]


def seconds(stamp):
    return stamp["sec"] + stamp["nanosec"] / 1e9


def is_close(got, wanted):
    return len(got) == np.size(wanted) and np.allclose(got, np.ravel(wanted), atol=1e-5, equal_nan=True)


class Network:
    def __init__(self, program, folder):
        self.program, self.folder, self.processes = program, folder, []
        self.locators = free_locators(4)
        self.messages = {}

    def start(self, side, command, **streams):
        """Each side knows only the other's port."""
        profile = self.folder / f"dds{side}.xml"
        discovery, data = self.locators[:2], self.locators[2:]
        profile.write_text(PROFILE.format(data=data[side], discovery=discovery[side], peer=discovery[1 - side]))
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("ROS_", "FAST", "RMW_"))}
        settings = {
            "AMENT_PREFIX_PATH": ROS,
            "FASTRTPS_DEFAULT_PROFILES_FILE": profile,
            "ROS_AUTOMATIC_DISCOVERY_RANGE": "SYSTEM_DEFAULT",
            "ROS_HOME": self.folder,
            "TRACETOOLS_RUNTIME_DISABLE": "1",
        }
        self.processes.append(
            subprocess.Popen(command, env=inherited | library_path() | settings, text=True, **streams)
        )
        return self.processes[-1]

    def start_node(self, pipeline, *arguments, **parameters):
        """Inputs may be old enough for a busy machine, unless `max_age` is given. A value of None is left out."""
        file = self.folder / "parameters.yaml"
        parameters = {"max_age": 2.0} | parameters
        given = {name: value for name, value in parameters.items() if value is not None}
        file.write_text(json.dumps({"spinal": {"ros__parameters": given}}, default=str))
        source = ["-p", f"pipeline:={pipeline}"] if pipeline else []
        command = [self.program, "--ros-args", *source, "--params-file", file, *arguments]
        with (self.folder / "node.log").open("w") as log:
            self.node = self.start(0, command, stdout=log, stderr=log)

    def start_peer(self, **topics):
        topics = {"diagnostics": "DiagnosticArray"} | topics
        self.messages = {topic: queue.SimpleQueue() for topic in topics}
        command = [ROS / "bin/python", ROOT / "tests/sdk/ros_peer.py", *map("=".join, topics.items())]
        self.peer = self.start(1, command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

        def listen():
            for topic, message in map(json.loads, self.peer.stdout):
                self.messages[topic].put(message)

        threading.Thread(target=listen, daemon=True).start()

    def log(self):
        return (self.folder / "node.log").read_text()

    def publish(self, topic, kind, fields, stream=0):
        command = {"topic": topic, "stream": stream, "type": kind, "fields": fields}
        print(json.dumps(command), file=self.peer.stdin, flush=True)

    def receive(self, topic, wanted=lambda _: True):
        """The topic's next message that is wanted."""
        deadline, message = time.monotonic() + PATIENCE, None
        while time.monotonic() < deadline and self.node.poll() is None:
            try:
                message = self.messages[topic].get(timeout=0.1)
            except queue.Empty:
                continue
            if wanted(message):
                return message
        raise AssertionError(f"nothing wanted came on {topic}; the last was {message}\n{self.log()}")

    def send_array(self, name, values):
        self.publish(f"spinal/inputs/{name}", "Float32MultiArray", values and {"data": list(map(float, values))})

    def expect(self, topic, **columns):
        """The next message that holds these numbers."""
        return self.receive(topic, lambda message: all(is_close(message[k], v) for k, v in columns.items()))

    def expect_seen(self, **inputs):
        """Waits until a relay has got these."""
        for name, values in inputs.items():
            self.expect(f"spinal/outputs/seen_{name}", data=values)

    def health(self, *words, **values):
        """The next report that has all these words in its message, and these texts in its values."""

        def is_wanted(report):
            [status] = report["status"]
            status["values"] = {pair["key"]: pair["value"] for pair in status["values"]}
            has_values = all(text in status["values"][key] for key, text in values.items())
            return has_values and all(word in status["message"] for word in words)

        return self.receive("diagnostics", is_wanted)["status"][0]

    def await_log(self, words):
        deadline = time.monotonic() + PATIENCE
        while words not in self.log():
            assert time.monotonic() < deadline and self.node.poll() is None, f"no '{words}' in\n{self.log()}"
            time.sleep(0.02)

    def request(self, word, *until):
        self.publish("spinal/request", "String", {"data": word})
        self.health(*until)
        self.fall_silent("spinal/request")

    def ask_for(self, mode, refusal=None):
        self.publish("spinal/mode", "String", {"data": mode})
        if refusal:
            self.await_log(refusal)
        else:
            self.health("running", mode=mode)
        self.fall_silent("spinal/mode")

    def fall_silent(self, topic):
        """Once the node has refused a later word, no earlier one is on its way."""
        word = f"mark {time.monotonic_ns()}"
        self.publish(topic, "String", {"data": word})
        self.await_log(word)
        self.publish(topic, "String", None)

    def set_clock(self, milliseconds):
        stamp = {"sec": milliseconds // 1000, "nanosec": milliseconds % 1000 * 1_000_000}
        self.publish("clock", "Clock", {"clock": stamp})
        return stamp

    def tick_at(self, milliseconds):
        """Sets the simulator's clock, and returns the targets of the tick at that time."""
        stamp = self.set_clock(milliseconds)
        return self.receive("joint_targets", lambda targets: targets["header"]["stamp"] == stamp)

    def stop_node(self):
        self.node.send_signal(signal.SIGINT)
        assert self.node.wait(PATIENCE) == 0, self.log()

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
