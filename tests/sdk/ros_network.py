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

from support import ROOT, TARGET

ROS = TARGET / "ros-venv"
# The wheels' message libraries call into Python, even when C uses them.
LIBPYTHON = Path(sysconfig.get_config_var("LIBDIR"), sysconfig.get_config_var("INSTSONAME"))
PATIENCE = 60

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
        file = self.folder / "parameters.yaml"
        file.write_text(json.dumps({"spinal": {"ros__parameters": {"max_age": 2.0} | parameters}}))
        command = [self.program, "--ros-args", "-p", f"pipeline:={pipeline}", "--params-file", file, *arguments]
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

    def health(self, *words):
        """The next report that has all these words."""
        report = self.receive("diagnostics", lambda report: all(w in report["status"][0]["message"] for w in words))
        return report["status"][0]

    def request(self, word, *until):
        self.publish("spinal/request", "String", {"data": word})
        self.health(*until)
        self.publish("spinal/request", "String", None)

    def stop_node(self):
        self.node.send_signal(signal.SIGINT)
        assert self.node.wait(PATIENCE) == 0, self.log()

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
