"""`wheelyard kit`: works out a target's test step as a run would, and writes it to a file."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import re
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

import msgspec

from wheelyard.base.errors import UsageError, WheelyardError
from wheelyard.base.files import blocks, sha256_blocks
from wheelyard.base.places import PACKAGE_FOLDER
from wheelyard.base.text import abridged, valid_unicode
from wheelyard.config.load import Project
from wheelyard.engines.protocol import Content
from wheelyard.engines.volumes import Volume
from wheelyard.inside.kit_main import RUNNER_FOLDER
from wheelyard.kit.archive import writing_kit
from wheelyard.kit.contents import (
    CONTENTS_FILE,
    IMPORT_ENVIRONMENT,
    TEST_ENVIRONMENT,
    Contents,
    encode_contents,
)
from wheelyard.plan.targets import Target
from wheelyard.project.package import requirement_name
from wheelyard.project.sources import Snapshot, digest_of_signature
from wheelyard.results.evidence import ImportFacts
from wheelyard.results.report import EarlierRun
from wheelyard.run.account import Failure, Observer
from wheelyard.run.adopt import AdoptedWheel, adopt_wheel
from wheelyard.run.executor import Executor
from wheelyard.run.inputs import TargetInputs
from wheelyard.run.job import drive_one_target
from wheelyard.run.session import Request
from wheelyard.run.steps.environment import Requirements
from wheelyard.run.steps.files import File, Folder
from wheelyard.run.steps.imports import IMPORTS
from wheelyard.run.suite_inputs import Place, SuiteInputs

# Those of wheelyard's own requirements that a kit's runner imports.
RUNNER_NEEDS = ("installer", "msgspec", "packaging", "pathspec", "platformdirs", "tomli")
_MANYLINUX = re.compile(r"manylinux_(\d+)_(\d+)")
_OLDEST_GLIBC = (2, 17)


def _glibc_needed(tags_of_wheels: Iterable[str]) -> tuple[int, int]:
    """Each wheel needs only the oldest that its tags name."""
    needs = [_OLDEST_GLIBC]
    for tags in tags_of_wheels:
        if versions := [(int(major), int(minor)) for major, minor in _MANYLINUX.findall(tags)]:
            needs.append(min(versions))
    return max(needs)


def _only(requirements: Requirements, names: Iterable[str]) -> Requirements:
    wanted = set(names)
    kept = (text for text in requirements.requirements if requirement_name(text) in wanted)
    return dataclasses.replace(requirements, requirements=tuple(kept))


def _check_untracked_files(inputs: TargetInputs, suite: SuiteInputs, wheel: File) -> None:
    """A kit leaves this machine, so it holds an untracked file only if the settings name that."""
    sources = inputs.session.sources
    if suite.withheld:
        inputs.session.notify(
            f"Leaving {abridged(suite.withheld, 3)} out of the kit, since git does not track it. "
            "`git add` such a file, or name it in `test.files`."
        )
    private = sources.listing(sources.private_among(sources.listing(inputs.session.built_paths)))
    names = {digest_of_signature(signature): name for name, signature in private.items()}
    sizes = {(sources.top / name).lstat().st_size for name in private} - {0}
    with zipfile.ZipFile(wheel.path) as archive:
        for member in (member for member in archive.infolist() if member.file_size in sizes):
            with archive.open(member) as stream:
                name = names.get(sha256_blocks(blocks(stream)))
            if name and sources.private_among([name]):
                raise WheelyardError(
                    f"the wheel holds {valid_unicode(name)}, which git does not track",
                    "`git add` it or name it in `build.files`; or have git ignore it, and build again.",
                )


def _write_kit(path: Path, thin: bool, inputs: TargetInputs, executor: Executor) -> None:
    earlier, target = inputs.request.wheels_from, inputs.target
    assert earlier
    image = executor.identify_images(inputs.image_recipes())["test"]
    with executor.step("wheel"):
        wheel = adopt_wheel(earlier, target.id, executor)
    with executor.step("test"):
        suite = SuiteInputs(inputs, image, wheel, is_shared=True)
        if not suite.has_tests:
            raise UsageError("the project has no tests to put in a kit", "Name them in `test.paths`.")
        _check_untracked_files(inputs, suite, wheel.file)
        # The kit's machine has libraries of its own, so only this import can show that the wheel needs none.
        executor.run(
            IMPORTS, suite.imports(executor.resolve(suite.own_requirements()), executor.clean_place())
        )
        wanted = {IMPORT_ENVIRONMENT: suite.own_requirements(), TEST_ENVIRONMENT: suite.test_requirements()}
        left_out = {}
        if thin:
            left_out = {name: each.requirements + each.constraints for name, each in wanted.items()}
            wanted = {
                IMPORT_ENVIRONMENT: _only(wanted[IMPORT_ENVIRONMENT], ()),
                TEST_ENVIRONMENT: _only(wanted[TEST_ENVIRONMENT], map(requirement_name, suite.runner_needs)),
            }
        own = inputs.requirements("kit", image, importlib.metadata.requires("wheelyard") or ())
        wanted[RUNNER_FOLDER] = _only(own, RUNNER_NEEDS)
        environments = {name: executor.resolve(each) for name, each in wanted.items()}
        trees = {name: executor.install(each).tree.path for name, each in environments.items()}
        tags = [
            file.read_text() for tree in trees.values() for file in tree.glob("lib/*/*/*.dist-info/WHEEL")
        ]
        trees[RUNNER_FOLDER] = next(trees[RUNNER_FOLDER].glob("lib/*/site-packages"))
        trees[f"{RUNNER_FOLDER}/wheelyard"] = PACKAGE_FOLDER

        # The image's prefixes stay behind, and all that the steps are given moves into the kit.
        place = Place(
            dataclasses.replace(image, locked=image.locked.without_emulator(), prefixes={}, env={}),
            machine="kit",
        )
        (tests,) = suite.tests(environments[TEST_ENVIRONMENT], ImportFacts(), place)
        carried: dict[str, Content | None] = {"wheel": wheel.file, "tests": tests.tests, "bats": tests.bats}
        folder = Path(tempfile.mkdtemp(dir=inputs.session.staging))
        for name, content in carried.items():
            if content:
                content.write_to(folder / name)
                trees[name] = folder / name
        in_kit = File(wheel.file.name, Path("wheel"))
        data = tuple(Volume(each.name, Path(each.name), writable=True) for each in tests.data_volumes)
        adopted, scope = executor.result_of(AdoptedWheel), suite.scope()
        assert adopted
        source = earlier.report.source
        if source and scope.source.dirty:
            source = msgspec.structs.replace(source, dirty=True)
        contents = Contents(
            built=adopted.built,
            packed=executor.provenance(adopted.built.evidence),
            source=source,
            scope=scope,
            imports=dataclasses.replace(
                suite.imports(environments[IMPORT_ENVIRONMENT], place), environment=None, wheel=in_kit
            ),
            tests=dataclasses.replace(
                tests,
                environment=None,
                wheel=in_kit,
                tests=Snapshot(Path("tests"), tests.tests.listing),
                bats=Folder("bats", Path("bats")) if tests.bats else None,
                volumes=data,
                data_volumes=data,
            ),
            left_out=left_out,
        )

        executor.log.status("packing the kit")
        needs = {
            "python": f"CPython {target.python.version}",
            "platform": str(target.platform),
            "glibc": _glibc_needed([wheel.file.name, *tags]),
        }
        with writing_kit(path, needs, executor.scanner) as kit:
            kit.add_bytes(CONTENTS_FILE, encode_contents(contents))
            for name, tree in trees.items():
                kit.add_tree(name, tree)
        executor.skip("it is left to the kit")


def pack_kit(
    project: Project, target: Target, earlier: EarlierRun, path: Path, observer: Observer, *, thin: bool
) -> Failure | None:
    with tempfile.TemporaryDirectory() as out:
        request = Request("test", Path(out), wheels_from=earlier)
        failure = drive_one_target(
            project,
            target,
            request,
            observer,
            lambda inputs, executor: _write_kit(path, thin, inputs, executor),
        )
    return dataclasses.replace(failure, log=None) if failure else None
