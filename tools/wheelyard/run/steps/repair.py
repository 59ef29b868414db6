from __future__ import annotations

import fnmatch
import shutil
import zipfile
from pathlib import Path

from wheelyard.engines.protocol import Command
from wheelyard.errors import WheelyardError
from wheelyard.files import sha256_json
from wheelyard.inside.wheelyard_steps.jobs import RepairJob
from wheelyard.plan import recipes
from wheelyard.report.model import Artifact
from wheelyard.run.context import Done, TargetRun
from wheelyard.run.diagnosis import explain_exit
from wheelyard.run.environments import Environment, Needs
from wheelyard.run.keys import Key
from wheelyard.run.logs import StepLog
from wheelyard.run.sdists import EPOCH
from wheelyard.run.steps.building import compiler_cache
from wheelyard.run.store import Product
from wheelyard.run.workspace import Workspace, code_digest, workspace

AUDITWHEEL = "auditwheel~=6.8.2"


def _extract_artifacts(wheel: Path, patterns: tuple[str, ...], folder: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        files = [name for name in archive.namelist() if not name.endswith("/")]
        for pattern in patterns:
            if not (names := fnmatch.filter(files, pattern)):
                raise WheelyardError(
                    f"no file in the wheel matches `{pattern}`", "Correct `build.artifacts`."
                )
            archive.extractall(folder, names)


def command(state: TargetRun, work: Workspace) -> Command:
    compiler_cache(state, work)
    return work.command("repair", env={"SOURCE_DATE_EPOCH": str(EPOCH)}, timeout=state.settings.build.timeout)


def repair_wheel(state: TargetRun, log: StepLog) -> Done:
    target, built, sdist = state.target, state.entries["wheel"], state.entries["sdist"]
    image = state.image(target.build_image, log)
    tools = Environment(state, [target.build_image], Needs("repair", [AUDITWHEEL]), log)
    name, version = recipes.wheel_identity(target, sdist.data["name"], sdist.data["version"])
    policy, strip, not_bundled = (
        recipes.manylinux_policy(target),
        recipes.strips(target),
        recipes.not_bundled(target),
    )

    def produce(folder: Path) -> Product:
        tools.verify()
        with state.run.slots.take(), workspace(state, "repair", image) as work:
            tools.link_into(work.host / "env")
            shutil.copytree(built.folder, work.host / "built")
            source, cache = f"{work.path}/built", compiler_cache(state, work)
            work.assign(
                RepairJob(source, dict(image.prefixes), policy, not_bundled, strip, name, version, cache)
            )
            ended = work.execute(command(state, work), log)
            explain_exit(ended, log, work.doing)
            work.collect(folder)
        (wheel,) = folder.glob("*.whl")
        _extract_artifacts(wheel, state.settings.build.artifacts, folder / "artifacts")
        return Product()

    inputs = {
        "wheel": sha256_json(built.files),
        "toolchain": image.tag,
        "name": [name, version],
        "repair settings": {"manylinux": policy, "strip": strip, "libraries left out": not_bundled},
        "artifacts": state.settings.build.artifacts,
        "repair tools": tools.packages,
        "wheelyard": code_digest("inside/wheelyard_steps"),
    }
    entry = state.obtain(Key("repair", inputs), produce)
    state.wheel = entry.folder / entry.only(".whl")
    state.result.sha256 = entry.files[state.wheel.name]
    delivered = {
        file: state.deliver(entry.folder / file, digest, file) for file, digest in entry.files.items()
    }
    state.result.wheel = delivered.pop(state.wheel.name)
    state.result.artifacts = [
        Artifact(path=path, sha256=entry.files[file]) for file, path in delivered.items()
    ]
    return Done.of(entry)
