"""Programs outside the checkout, built against an install that has been moved."""

import re
import shutil

import pytest
from support import CONSUMER, ROOT, WARNINGS, cart_pole, check_libraries, cmake, dynamic_entries, pkg_config, run

COMPILERS = {
    "c": ["cc", "-std=c99", "program.c"],
    "c++": ["c++", "-std=c++17", "-fno-exceptions", "-fno-rtti", "program.cpp"],
}


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(CONSUMER, tmp_path / "project")


def assert_runs(program, prefix, *, is_shared, env=None):
    assert ("libspinal.so.0" in dynamic_entries(program, "NEEDED")) == is_shared
    assert run(program, cart_pole(prefix), env=env) == "ok\n"


def test_the_libraries_are_small_and_export_only_the_abi(prefix):
    check_libraries(prefix)


def test_simd_instructions_are_inlined(build):
    """One that is called makes its kernel many times slower."""
    assert "core_arch::x86::avx" not in run("nm", "--demangle", build / "libspinal.so")


def test_the_command_is_installed(prefix):
    run(prefix / "bin/spinal", "verify", cart_pole(prefix))


def test_no_package_file_names_the_checkout(prefix, build):
    for file in [*prefix.glob("lib/cmake/spinal/*"), *prefix.glob("lib/pkgconfig/*")]:
        assert str(ROOT) not in file.read_text() and str(build) not in file.read_text()


@pytest.mark.parametrize("language", ["C", "CXX"])
def test_find_package(prefix, project, language):
    flags = {f"CMAKE_{language}_FLAGS": WARNINGS}
    build = cmake(project, project / "build", LANGUAGE=language, CMAKE_PREFIX_PATH=prefix, **flags)
    assert_runs(build / "with_shared", prefix, is_shared=True)
    assert_runs(build / "with_static", prefix, is_shared=False)
    if language == "CXX":
        run("valgrind", "--leak-check=full", "--errors-for-leak-kinds=definite", "--error-exitcode=1",
            build / "with_shared", cart_pole(prefix))  # fmt: skip


@pytest.mark.parametrize("package", ["spinal", "spinal-static"])
@pytest.mark.parametrize("language", COMPILERS)
def test_pkg_config(prefix, project, language, package):
    run(*COMPILERS[language], *WARNINGS.split(), *pkg_config(prefix, package), cwd=project)
    assert_runs(project / "a.out", prefix, is_shared=package == "spinal", env={"LD_LIBRARY_PATH": prefix / "lib"})


def test_the_shortest_example_runs_from_the_install(prefix, tmp_path):
    shared = prefix / "share/spinal"
    run("cc", shared / "examples-c/minimal.c", *pkg_config(prefix, "spinal-static"), cwd=tmp_path)
    assert run(tmp_path / "a.out", cwd=shared).startswith("action: ")


def test_the_examples_build_from_the_install(prefix, tmp_path):
    shared = prefix / "share/spinal"
    run("cmake", "-S", shared / "examples-c", "-B", tmp_path)
    run("cmake", "--build", tmp_path, "--target", "robot")
    assert "FL_hip: kp " in run(tmp_path / "robot", "tests/data/robot.yaml", 40, cwd=shared)


def test_the_install_holds_every_example_that_the_manual_names(prefix):
    shared = prefix / "share/spinal"
    # The page on testing is about a checkout.
    pages = [page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if page.name != "testing.md"]
    pattern = r"\b(?:tests/data|examples-\w+)/[\w./-]*\w"
    paths = {path for page in pages for path in re.findall(pattern, page.read_text())}
    assert "tests/data/robot.yaml" in paths
    assert [path for path in paths if not (shared / path).exists()] == []
    # A robot's file or a config names further files.
    for path in paths:
        if path.startswith("tests/data") and not path.endswith(".safetensors"):
            run(prefix / "bin/spinal", "inspect", path, cwd=shared)


def test_the_manuals_cpp_example_runs(prefix, tmp_path):
    code = (ROOT / "docs/cpp.md").read_text().split("```cpp\n")[1].split("```")[0]
    (tmp_path / "example.cpp").write_text(code)
    run("c++", "-std=c++20", *WARNINGS.split(), "example.cpp", *pkg_config(prefix, "spinal-static"), cwd=tmp_path)
    assert float(run(tmp_path / "a.out", cart_pole(prefix)).split()[0]) > 1


@pytest.mark.parametrize("neighbour_is_first", [True, False])
def test_the_archive_sits_beside_another_rust_library(prefix, project, neighbour_is_first):
    # With LTO, its copy of the standard library's unmangled symbols is linked whether or not Spinal has one.
    run("rustc", "--edition=2024", "--crate-type=staticlib", "-Clto", "neighbour.rs", cwd=project)
    libraries = [["libneighbour.a"], pkg_config(prefix, "spinal-static")]
    first, second = libraries if neighbour_is_first else reversed(libraries)
    run(*COMPILERS["c"], "-DHAS_NEIGHBOUR", *first, *second, cwd=project)
    assert_runs(project / "a.out", prefix, is_shared=False)


def test_the_archive_goes_into_a_plugin(prefix, project):
    run(*COMPILERS["c"], "-shared", "-fPIC", "-o", "libplugin.so", *pkg_config(prefix, "spinal-static"), cwd=project)
    run("cc", project / "libplugin.so", cwd=project)
    assert_runs(project / "a.out", prefix, is_shared=False)


def test_cpack_makes_a_tarball_of_the_install(build, prefix, tmp_path):
    run("cpack", "--config", build / "CPackConfig.cmake", "-B", tmp_path / "package", cwd=tmp_path)
    [tarball] = tmp_path.glob("package/spinal-*-linux-*.tar.gz")
    run("tar", "-xf", tarball, cwd=tmp_path)
    unpacked = tmp_path / tarball.name.removesuffix(".tar.gz")

    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*")}

    assert files(unpacked) == files(prefix)
    check_libraries(unpacked)
