"""Builds the node as docs/ros2.md says, from the sources that an install holds."""

import os
import shutil

import pytest
from ros_network import LIBPYTHON, ROS, Network, library_path
from support import WARNINGS, run, skip


@pytest.fixture(scope="session")
def ros_node(prefix, tmp_path_factory):
    if not (ROS / "requirements.txt").exists():
        skip("the ROS 2 wheels are not installed; run scripts/setup --all")
    workspace = tmp_path_factory.mktemp("workspace")
    shutil.copytree(prefix / "share/spinal/ros2", workspace / "src/spinal_ros")
    options = {
        "CMAKE_PREFIX_PATH": prefix,
        "CMAKE_CXX_FLAGS": WARNINGS,
        "CMAKE_CXX_STANDARD_LIBRARIES": f"-Wl,--no-as-needed {LIBPYTHON}",
        "Python3_EXECUTABLE": ROS / "bin/python",
    }
    arguments = ["--packages-select", "spinal_ros", "--cmake-args", *(f"-D{k}={v}" for k, v in options.items())]
    # The wheels have no setup.bash to set these.
    sourced = library_path() | {"AMENT_PREFIX_PATH": ROS, "COLCON_HOME": workspace, "MAKEFLAGS": f"-j{os.cpu_count()}"}
    run(ROS / "bin/colcon", "build", *arguments, cwd=workspace, env=sourced)

    # `ros2 run` looks for it in this way.
    find = "from ament_index_python import get_package_prefix; print(get_package_prefix('spinal_ros'))"
    script = 'source install/setup.bash && "$0" -c "$1"'
    found = run("bash", "-c", script, ROS / "bin/python", find, cwd=workspace, env=sourced)
    return workspace / found.strip() / "lib/spinal_ros/spinal_node"


@pytest.fixture
def network(ros_node, tmp_path):
    network = Network(ros_node, tmp_path)
    yield network
    network.close()
