"""Tests that need a compiler. They build against the installed wheel, with $CC and $CXX."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


class Toolchain:
    root = ROOT
    here = Path(__file__).parent
    cc = shlex.split(os.environ.get("CC", "cc"))
    cxx = shlex.split(os.environ.get("CXX", "c++"))

    def __init__(self, folder):
        self.folder = folder
        self.felloe_flags = shlex.split(self.run(sys.executable, "-m", "felloe", "--cflags", "--ldflags"))

    def run(self, *command, env=None):
        """Returns the output of a command that must succeed."""
        result = subprocess.run(
            list(map(str, command)), capture_output=True, text=True, env=env, cwd=self.folder
        )
        assert result.returncode == 0, (result.stdout + result.stderr)[-8000:]
        return result.stdout

    def build_c99(self, source, name, *flags):
        strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-g"]
        self.run(*self.cc, *strict, source, *flags, *self.felloe_flags, "-o", name)
        return self.folder / name


@pytest.fixture(scope="session")
def toolchain(tmp_path_factory):
    return Toolchain(tmp_path_factory.mktemp("native"))
