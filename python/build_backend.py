"""Maturin's build backend, with the `spinal` command added to the wheel.

Maturin builds either a module or a program. The command is the real program, and no Python script, so it starts in a
millisecond, handles its own signals, and can time its own start.
"""

import argparse
import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin

Settings = Mapping[str, Any] | None
SCRIPTS = Path("build/wheel/scripts")


def build_command(settings: Settings) -> None:
    """Builds the command as Maturin will build the module, so that the two share the library."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--profile", default="release")
    parser.add_argument("--target")
    parser.add_argument("--target-dir")
    given = vars(parser.parse_known_args(maturin.get_maturin_pep517_args(settings))[0])
    options = [f"--{name.replace('_', '-')}={value}" for name, value in given.items() if value]
    # With both packages named, their dependencies have the features that they will have for the module.
    cargo = ["cargo", "build", "--locked", "--package=spinal", "--package=spinal-python", "--bin=spinal", *options]
    lines = subprocess.check_output([*cargo, "--message-format=json-render-diagnostics"]).splitlines()
    [program] = filter(None, (json.loads(line).get("executable") for line in lines))
    shutil.copy(program, SCRIPTS)


def prepare() -> None:
    """Every hook needs Cargo, and the folder for the command."""
    if not shutil.which("cargo"):
        raise SystemExit("Building Spinal needs Cargo. Install Rust 1.94 or later, and put it on the PATH.")
    os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"
    shutil.rmtree(SCRIPTS, ignore_errors=True)
    SCRIPTS.mkdir(parents=True)


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    prepare()
    build_command(config_settings)
    return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    prepare()
    build_command(config_settings)
    return str(maturin.build_editable(wheel_directory, config_settings, metadata_directory))


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    prepare()
    return str(maturin.build_sdist(sdist_directory, config_settings))


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Settings = None) -> str:
    """Without this hook, pip would build the wheel twice."""
    prepare()
    return str(maturin.prepare_metadata_for_build_wheel(metadata_directory, config_settings))


prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel
