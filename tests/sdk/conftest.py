import pytest

pytest.register_assert_rewrite("support")

from support import ROOT, TARGET, cmake, install_and_move


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """The one native release build. It shares the checkout's Cargo folder."""
    return cmake(ROOT, tmp_path_factory.mktemp("build"), SPINAL_CARGO_TARGET_DIR=TARGET, CMAKE_INSTALL_LIBDIR="lib")


@pytest.fixture(scope="session")
def prefix(build, tmp_path_factory):
    """An install that has since been moved."""
    return install_and_move(build, tmp_path_factory.mktemp("prefix"))
