"""An engine that needs no Docker, network or compiler, for fast tests of the executor and all above it.

Its sandbox is the real agent, and the import check and the tests are the real programs. Only the programs
that resolve, install, build and repair are replaced, by functions that make a pure-Python wheel.
"""

import contextlib
import dataclasses
import io
import json
import os
import shutil
import sys
import sysconfig
import tarfile
from pathlib import Path

from subjects import Ran, Subject
from wheel_maker import make_wheel
from wheelyard.base.metadata import requirement_name
from wheelyard.cli.main import main
from wheelyard.engines import choice
from wheelyard.engines.docker.tags import name_image
from wheelyard.engines.host import HostEngine, HostSandbox
from wheelyard.engines.protocol import Capabilities, Exit
from wheelyard.inside.messages.jobs import JOB_FILE

_PYPROJECT = """[build-system]
requires = ["backend"]
build-backend = "backend"
[project]
name = "demo"
version = "1.0"
"""
DEMO = {
    "pyproject.toml": _PYPROJECT,
    "demo/__init__.py": "ANSWER = 42\n",
    "tests/test_answer.py": "import demo\ndef test_answer():\n    assert demo.ANSWER == 42\n",
    "tests/test_type.py": "import demo\ndef test_type():\n    assert type(demo.ANSWER) is int\n",
}


class FakePrograms:
    """Each method stands for the step program of its name, and returns the fields of its result."""

    def __init__(self):
        self.release = "1"  # that every requirement resolves to
        self.backend_requires = []
        self.failing = {}  # the output of each program that is to fail
        self.started = []  # the names of the programs, real ones too, in order
        self.images_made = []
        self.sandboxes = []  # the specs that were opened

    def environment_resolve(self, work, job):
        return {"pins": [f"{requirement_name(each)}=={self.release}" for each in job["requirements"]]}

    def environment_install(self, work, job):
        site = work / "env/lib/python{}.{}/site-packages".format(*sys.version_info)
        site.mkdir(parents=True)
        (work / "env/bin").mkdir()
        versions = dict(pin.split("==") for pin in job["pins"])
        if "pytest" in versions:
            (site / "pytest.pth").write_text(sysconfig.get_path("purelib"))
        return {"versions": versions}

    def build_run(self, work, job):
        package = work / job["package"]
        result = {
            "pyproject": (package / "pyproject.toml").read_text(),
            "requirements": self.backend_requires,
        }
        if job["asking"] == "only" or (job["asking"] == "first" and self.backend_requires):
            return result
        sources = {str(path.relative_to(package)): path for path in sorted(package.glob("demo/**/*.py"))}
        (work / "out").mkdir()
        if job["kind"] == "wheel":
            make_wheel(work / "out", sources, "py3-none-any")
        else:
            with tarfile.open(work / "out/demo-1.0.tar.gz", "w:gz") as sdist:
                for name in ("pyproject.toml", *sources):
                    sdist.add(package / name, f"demo-1.0/{name}")
                metadata = b"Metadata-Version: 2.4\nName: demo\nVersion: 1.0\n"
                member = tarfile.TarInfo("demo-1.0/PKG-INFO")
                member.size = len(metadata)
                sdist.addfile(member, io.BytesIO(metadata))
        return {**result, "read_once": list(sources)}

    def repair_run(self, work, job):
        (work / "out").mkdir()
        shutil.copy(job["wheel"], work / "out")
        return {}


class FakeSandbox(HostSandbox):
    def __init__(self, programs, *arguments):
        self._programs = programs
        super().__init__(*arguments)

    def run(self, command, log):
        name = command.argv[-1]
        self._programs.started.append(name)
        if name in self._programs.failing:
            log.line(self._programs.failing[name])
            return Exit(1)
        fake = getattr(self._programs, name.replace(".", "_"), None)
        if fake is None:
            return super().run(command, log)
        work = Path(self.folder)
        return Exit(
            0, answer=json.dumps({"result": fake(work, json.loads((work / JOB_FILE).read_text())["job"])})
        )


class FakeEngine(HostEngine):
    name = "fake"
    capabilities = Capabilities(container_images=True, local_toolkits=False)

    def __init__(self, options, programs):
        super().__init__(options)
        self._programs = programs

    def identify(self, locked, log):
        env = {"PATH": os.defpath, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return dataclasses.replace(name_image(locked, "fake"), env=env, own_python=sys.executable)

    def make(self, image, log):
        if image.tag in self._programs.images_made:
            return False
        self._programs.images_made.append(image.tag)
        return True

    def open(self, spec):
        self._programs.sandboxes.append(spec)
        return FakeSandbox(self._programs, spec, self.name, self._channels, self._options)


class FakeProject(Subject):
    """A project whose commands run in this process, on the fake engine."""

    def __init__(self, folder, monkeypatch):
        super().__init__(folder / "project", folder / "cache")
        self.programs = FakePrograms()
        self.cache = folder / "cache"
        self._monkeypatch = monkeypatch
        for name, text in DEMO.items():
            self.write(name, text)
        monkeypatch.chdir(self.folder)
        monkeypatch.setattr(
            choice, "open_engine", lambda settings, options: FakeEngine(options, self.programs)
        )

    def run(self, *arguments, expect=0, env=None, program=None):
        if program:
            return super().run(*arguments, expect=expect, env=env, program=program)
        self.programs.started.clear()
        self.programs.sandboxes.clear()
        output = io.StringIO()
        with (
            self._monkeypatch.context() as patch,
            contextlib.redirect_stdout(output),
            contextlib.redirect_stderr(output),
        ):
            for name, value in {**self.env, **(env or {})}.items():
                patch.setenv(name, value)
            code = main(arguments or ["run"])
        assert code == expect, output.getvalue()
        out = arguments[arguments.index("--out") + 1] if "--out" in arguments else "wheelyard-out"
        return Ran(code, output.getvalue(), self.folder / out)
