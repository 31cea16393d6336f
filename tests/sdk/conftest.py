import importlib
import sys

import pytest

pytest.register_assert_rewrite("support")

from support import ROOT, TARGET, build_rig, cmake, install_and_move
from wheels import build_wheel, install_wheel, site_packages


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """The one native release build. It shares the checkout's Cargo folder."""
    return cmake(ROOT, tmp_path_factory.mktemp("build"), SPINAL_CARGO_TARGET_DIR=TARGET, CMAKE_INSTALL_LIBDIR="lib")


@pytest.fixture(scope="session")
def prefix(build, tmp_path_factory):
    """An install that has since been moved."""
    return install_and_move(build, tmp_path_factory.mktemp("prefix"))


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="session")
def environment(wheel, tmp_path_factory):
    """A fresh virtual environment outside the checkout, with NumPy and the wheel."""
    return install_wheel(wheel, tmp_path_factory.mktemp("environment"))


@pytest.fixture(scope="session")
def spinal(environment):
    """The package of that environment, in this process."""
    sys.path.insert(0, str(site_packages(environment)))
    return importlib.import_module("spinal")


@pytest.fixture(scope="session")
def rig(prefix, tmp_path_factory):
    """The MuJoCo rig, built from the sources that an install holds."""
    return build_rig(prefix / "share/spinal/examples-c/hil_mujoco", prefix, tmp_path_factory.mktemp("rig"))
