"""How the ROS 2 node fills LEAPP 0.8's frames and images, and still takes them as arrays."""

import math

import numpy as np
from ros_pipelines import image, port, relay, seen_topics

pytest_plugins = ["ros_fixtures"]

IMU = {
    "orientation": {"x": 0.1, "y": 0.2, "z": 0.3, "w": 0.9},
    "angular_velocity": {"x": 1.0, "y": 2.0, "z": 3.0},
    "linear_acceleration": {"x": 4.0, "y": 5.0, "z": 6.0},
}


def start(network, ports, *arguments, **parameters):
    network.start_node(relay(network.folder / "relay", **ports), *arguments, **parameters)
    network.start_peer(**seen_topics(*ports))


def test_frames_find_their_topics(network):
    arrays = {
        "place": port([3], "frame/position", "x y z"),
        "speed": port([3], "frame/linear_velocity"),
        "pose": port([7], "frame/pose", "x y z qx qy qz qw"),
        "motion": port([6], "frame/twist", "vx vy vz wx wy wz"),
        "goal": port([4], "frame/orientation", "qx qy qz qw", is_setpoint=True),
        "world_spin": port([3], "frame/angular_velocity", spatial={"reference": None}),
        "unnamed": port([4], "frame/orientation"),
    }
    ports = {
        "turn": port([1, 4], "frame/orientation", "qw qx qy qz"),
        "push": port([1, 3], "frame/linear_acceleration"),
        "spin": port([1, 3], "frame/angular_velocity", "wz wy wx"),
        "old_spin": port([1, 3], "state/body/angular_velocity"),
        "head_spin": port([1, 3], "frame/angular_velocity", "head", "x y z"),
        "command": port([1, 3], "frame/twist", "hand", "vx vy wz", is_setpoint=True),
    }
    arrays["other_command"] = port([1, 3], "frame/twist", "foot", "vx vy wz", is_setpoint=True)
    start(network, ports | arrays)
    network.publish("imu", "Imu", IMU)
    network.publish("imu/head", "Imu", {"angular_velocity": {"y": 7.0}})
    network.publish("cmd_vel", "Twist", {"linear": {"x": 1.0, "y": 2.0}, "angular": {"z": 3.0}})
    sent = {name: range(10, 10 + math.prod(each["shape"])) for name, each in arrays.items()}
    for name, values in sent.items():
        network.send_array(name, values)
    network.expect_seen(turn=[0.9, 0.1, 0.2, 0.3], push=[4, 5, 6], spin=[3, 2, 1], old_spin=[1, 2, 3])
    network.expect_seen(head_spin=[0, 7, 0], command=[1, 2, 3], **sent)
    assert "'relay/unnamed' cannot use the field orientation" in network.log()


def test_what_was_an_array_is_still_taken_as_one(network):
    spin = port([3], "frame/angular_velocity")
    ports = {"spin": spin, "moved": spin, "remapped": spin, "named": port([1, 3], spin["kind"], "head", "x y z")}
    ports |= {"picture": port([1, 2], "image"), "command": port([2], "body/velocity", "vx wz")}
    ports |= {"old": port([3], "state/body/linear_acceleration")}
    inputs = {"moved": {"topic": "gyro"}, "named": {"field": "angular_velocity"}, "old": {"topic": "chest"}}
    start(network, ports, "-r", "/spinal/inputs/remapped:=/rates", inputs=inputs)
    network.publish("gyro", "Float32MultiArray", {"data": [7.0, 8.0, 9.0]})
    network.publish("rates", "Float32MultiArray", {"data": [3.0, 3.0, 3.0]})
    network.publish("imu", "Imu", IMU)
    network.publish("chest", "Imu", IMU)
    network.send_array("picture", [5, 6])
    network.send_array("command", [1, 2])
    network.expect_seen(moved=[7, 8, 9], remapped=[3, 3, 3], picture=[5, 6], command=[1, 2])
    network.expect_seen(spin=[1, 2, 3], named=[1, 2, 3], old=[4, 5, 6])
    network.health("running")

    # The array takes its port for good, and leaves the others on the topic.
    network.send_array("spin", [0, 0, 9])
    network.expect_seen(spin=[0, 0, 9])
    network.publish("imu", "Imu", {"angular_velocity": {"x": 8.0}})
    network.expect_seen(named=[8, 0, 0])
    network.send_array("spin", None)
    network.health("fault: stale input 'relay/spin' on /spinal/inputs/spin")
    while not (later := network.messages["spinal/outputs/seen_spin"]).empty():
        assert later.get()["data"] == [0, 0, 9]


def test_images(network):
    colour = np.arange(30).reshape(2, 5, 3)
    planes, alpha = colour.transpose(2, 0, 1), np.dstack([colour, np.full((2, 5), 99)])
    depth, holes = np.array([[1, 258, 3], [4000, 0, 65535]]), [[math.nan, 1.5, math.inf]]
    # Each port, the message that it gets, and what it must then hold.
    cases = {
        "first": (port([1, 3, 2, 5], "image"), image(colour, "rgb8", padding=3), planes),
        "last": (port([1, 2, 5, 3], "image", dtype="uint8"), image(colour[..., ::-1], "bgr8"), colour),
        "blue": (port([3, 2, 5], "image", "b g r", None, None), image(colour, "rgb8"), planes[::-1]),
        "scaled": (port([2, 5, 3], "image/rgb"), image(alpha, "rgba8"), colour / 255),
        "alpha": (port([2, 5, 4], "image"), image(alpha[..., [2, 1, 0, 3]], "bgra8"), alpha),
        "grey": (port([2, 5], "image"), image(planes[0], "mono8", padding=1), planes[0]),
        "plain": (port([1, 2, 5], "image"), image(planes[1], "8UC1"), planes[1]),
        "fine": (port([2, 3, 1], "image"), image(depth, "mono16", "<u2"), depth),
        "little": (port([1, 1, 2, 3], "image/depth"), image(depth, "16UC1", "<u2", padding=1), depth / 1000),
        "big": (port([1, 2, 3, 1], "image/depth"), image(depth, "16UC1", ">u2"), depth / 1000),
        "metres": (port([1, 3], "image"), image(holes, "32FC1", ">f4"), holes),
        "whole": (port([1, 3], "image", dtype="int32"), image(holes, "32FC1", "<f4"), [0, 1500, 0]),
    }
    inputs = {"scaled": {"scale": 1 / 255}, "metres": {"allow_non_finite": True}}
    guards = network.folder / "guards.yaml"
    guards.write_text("guards: {outputs: {seen_metres: {non_finite: 'off'}}}")
    start(network, {name: case[0] for name, case in cases.items()}, inputs=inputs, guards=guards)
    for name, (_, message, _) in cases.items():
        network.publish(f"spinal/images/{name}", "Image", message)
    network.expect_seen(**{name: case[2] for name, case in cases.items()})


def test_a_wrong_image_is_explained(network):
    start(network, {"eye": port([1, 3, 2, 5], "image")}, max_age=0)
    good = image(np.ones((2, 5, 3)), "rgb8")
    for message, words in [
        (image(np.ones((5, 2, 3)), "rgb8"), "the image is 2x5; resize it to 5x2"),
        (good | {"encoding": "yuv422"}, "the encoding is 'yuv422'; convert it to one of rgb8, bgr8, rgba8, bgra8"),
        (image(np.ones((2, 5)), "mono8"), "the encoding is 'mono8'"),
        (good | {"data": good["data"][1:]}, "has 29 bytes and a step of 15; it needs 2 steps of at least 15"),
        (good | {"step": 14}, "a step of 14"),
    ]:
        network.publish("spinal/images/eye", "Image", message)
        assert network.health("waiting for /spinal/images/eye", words)["values"]["ticks"] == "0"
    network.publish("spinal/images/eye", "Image", good)
    network.expect_seen(eye=[1] * 30)
