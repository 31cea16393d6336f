"""An rclpy process that a test drives by lines of JSON: ros_peer.py [TOPIC=TYPE ...]

It prints each message of those topics. It reads commands {topic, stream, type, fields}, and publishes the fields
every 10 ms until the next command for that topic and stream. Null fields are silence.
"""

import json
import queue
import sys
import threading
import time

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Twist
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image, Imu, JointState
from std_msgs.msg import Float32MultiArray, String

KINDS = [Clock, DiagnosticArray, Float32MultiArray, Image, Imu, JointState, String, Twist]
TYPES = {kind.__name__: kind for kind in KINDS}


def fill(message, fields):
    for name, value in fields.items():
        if isinstance(value, dict):
            fill(getattr(message, name), value)
        else:
            setattr(message, name, value)
    return message


def to_json(value):
    if hasattr(value, "get_fields_and_field_types"):
        return {name: getattr(value, name) for name in value.get_fields_and_field_types()}
    return value[0] if isinstance(value, bytes) else list(value)


def read_commands():
    for line in sys.stdin:
        commands.put(json.loads(line))
    commands.put(None)


def printer(topic):
    return lambda message: print(json.dumps([topic, message], default=to_json), flush=True)


rclpy.init(args=[])
node = rclpy.create_node("peer")
for topic, kind in (argument.split("=") for argument in sys.argv[1:]):
    node.create_subscription(TYPES[kind], topic, printer(topic), 1000)
commands, publishers, pending, due = queue.SimpleQueue(), {}, {}, 0.0
threading.Thread(target=read_commands, daemon=True).start()

while True:
    while not commands.empty():
        if (command := commands.get()) is None:
            sys.exit()
        if command["topic"] not in publishers:
            publishers[command["topic"]] = node.create_publisher(TYPES[command["type"]], command["topic"], 10)
        pending[command["topic"], command["stream"]] = command
    if time.monotonic() >= due:
        due = time.monotonic() + 0.01
        for command in pending.values():
            publisher = publishers[command["topic"]]
            if command["fields"] is not None:
                publisher.publish(fill(TYPES[command["type"]](), command["fields"]))
    rclpy.spin_once(node, timeout_sec=0.005)
