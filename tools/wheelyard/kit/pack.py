"""`wheelyard kit`: works out a target's test step as a run would, and writes it to a file."""

from __future__ import annotations

import dataclasses
import functools
import importlib.metadata
import re
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from wheelyard.base.errors import UsageError, WheelyardError
from wheelyard.base.files import blocks, sha256_blocks
from wheelyard.base.metadata import requirement_name
from wheelyard.base.places import PACKAGE_FOLDER
from wheelyard.base.text import abridged, valid_unicode
from wheelyard.config.load import Project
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
from wheelyard.project.sources import Snapshot, digest_of_signature
from wheelyard.results.evidence import ImportFacts
from wheelyard.results.report import EarlierRun
from wheelyard.run.adopt import ADOPTED
from wheelyard.run.builds import AUDITED
from wheelyard.run.checks import all_checks
from wheelyard.run.checks import imports as import_check
from wheelyard.run.checks import tests as test_check
from wheelyard.run.conclusion import observed_in
from wheelyard.run.describe import describe_build
from wheelyard.run.graph import Node
from wheelyard.run.inputs import TargetInputs
from wheelyard.run.job import run_nodes
from wheelyard.run.machines import CheckEnvironment
from wheelyard.run.pipeline import Nodes
from wheelyard.run.recorder import Failure, Observer
from wheelyard.run.services import Request
from wheelyard.run.steps.environment import Requirements
from wheelyard.run.steps.files import File, Folder
from wheelyard.run.steps.imports import ImportInputs
from wheelyard.run.steps.test import TestInputs
from wheelyard.run.suite_inputs import SuiteInputs
from wheelyard.run.target_run import TargetRun

# Those of wheelyard's own requirements that a kit's runner imports.
RUNNER_NEEDS = ("installer", "msgspec", "packaging", "pathspec", "platformdirs", "tomli")
_WHEEL, _TESTS = "wheel", "tests"
_SITE_PACKAGES = r"lib/[^/]+/site-packages/"
_MANYLINUX = re.compile(r"manylinux_(\d+)_(\d+)")
_OLDEST_GLIBC = (2, 17)


def _glibc_needed(tags_of_wheels: Iterable[str]) -> tuple[int, int]:
    """Return the newest glibc that any wheel needs. Each needs only the oldest that its tags name."""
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
    """Keep untracked files out of the kit.

    A kit leaves this machine, so it holds an untracked file only if the settings name that.
    """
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


def _requirements(
    run: TargetRun, *, thin: bool
) -> tuple[dict[str, Requirements], dict[str, tuple[str, ...]]]:
    """Return what each of the kit's environments holds, and what a thin kit leaves to its machine."""
    suite = run.suite
    wanted = {IMPORT_ENVIRONMENT: suite.own_requirements(), TEST_ENVIRONMENT: suite.test_requirements()}
    left_out = {}
    if thin:
        left_out = {name: each.requirements + each.constraints for name, each in wanted.items()}
        wanted = {
            IMPORT_ENVIRONMENT: _only(wanted[IMPORT_ENVIRONMENT], ()),
            TEST_ENVIRONMENT: _only(wanted[TEST_ENVIRONMENT], map(requirement_name, suite.runner_needs)),
        }
    own = run.inputs.requirements(
        "kit", run.machines.images["test"], importlib.metadata.requires("wheelyard") or ()
    )
    return {**wanted, RUNNER_FOLDER: _only(own, RUNNER_NEEDS)}, left_out


def _contents(
    run: TargetRun, checks: tuple[ImportInputs, TestInputs], left_out: dict[str, tuple[str, ...]]
) -> Contents:
    """Return the checks as the kit runs them, with all their files and directories inside the kit."""
    imports, tests = checks
    wheel = File(tests.wheel.name, Path(_WHEEL))
    data = tuple(Volume(each.name, Path(each.name), writable=True) for each in tests.data_volumes)
    built, scope = describe_build(run), run.suite.scope()
    assert run.request.wheels_from
    source = run.request.wheels_from.report.source
    if source and scope.source.dirty:
        source = replace(source, dirty=True)
    return Contents(
        built=replace(built, evidence=observed_in(run.graph, built.evidence)),
        source=source,
        scope=scope,
        imports=dataclasses.replace(imports, wheel=wheel, trees={"env": IMPORT_ENVIRONMENT}),
        tests=dataclasses.replace(
            tests,
            wheel=wheel,
            trees={"env": TEST_ENVIRONMENT, **{name: name for name in tests.programs}},
            tests=Snapshot(Path(_TESTS), tests.tests.listing),
            volumes=data,
            data_volumes=data,
        ),
        left_out=left_out,
    )


def _check_suite(run: TargetRun) -> None:
    if not run.suite.has_tests:
        raise UsageError("the project has no tests to put in a kit", "Name them in `test.paths`.")
    _check_untracked_files(run.inputs, run.suite, run.graph.result(AUDITED).wheel.file)


def _write_kit(path: Path, thin: bool, run: TargetRun) -> None:
    suite, sandboxes, image = run.suite, run.executor.sandboxes, run.machines.images["test"]
    wanted, left_out = _requirements(run, thin=thin)
    environments = {name: run.resolve(each) for name, each in wanted.items()}
    # The image's prefixes stay behind: the kit's machine brings its own Python.
    place = CheckEnvironment(
        dataclasses.replace(image, locked=image.locked.without_emulator(), prefixes={}, env={}), "kit"
    )
    (tests,) = suite.tests(environments[TEST_ENVIRONMENT], ImportFacts(), place)
    imports = suite.imports(environments[IMPORT_ENVIRONMENT], place)

    attachments = [part for name, each in environments.items() for part in sandboxes.install(name, each)]
    attachments += (each for each in sandboxes.attachments_of(tests) if each.name in tests.programs)
    archives = [(each.name, sandboxes.archive_of(each).path) for each in attachments]

    run.recorder.log.status("packing the kit")
    tags = [text for _, archive in archives for text in _wheel_files_in(archive)]
    needs = {
        "python": f"CPython {run.target.python.version}",
        "platform": str(run.target.platform),
        "glibc": _glibc_needed([tests.wheel.name, *tags]),
    }
    with writing_kit(path, needs, run.executor.scanner) as kit:
        kit.add_bytes(CONTENTS_FILE, encode_contents(_contents(run, (imports, tests), left_out)))
        kit.add_content(_WHEEL, tests.wheel)
        kit.add_content(_TESTS, tests.tests)
        for name, archive in archives:
            kit.add_archive(name, archive, below=_SITE_PACKAGES if name == RUNNER_FOLDER else "")
        kit.add_content(f"{RUNNER_FOLDER}/wheelyard", Folder("wheelyard", PACKAGE_FOLDER))
    run.recorder.set_status("skipped", "it is left to the kit")


def _wheel_files_in(environment: Path) -> Iterator[str]:
    """Yield the WHEEL file, which lists the tags, of each package in an environment's archive."""
    with tarfile.open(environment) as tar:
        for member in tar:
            if member.name.endswith(".dist-info/WHEEL") and (stream := tar.extractfile(member)):
                yield stream.read().decode(errors="replace")


def pack_kit(
    project: Project, target: Target, earlier: EarlierRun, path: Path, observer: Observer, *, thin: bool
) -> Failure | None:
    # The kit's machine has libraries of its own, so every check but the tests runs here, in the clean image.
    nodes: Nodes = (
        ADOPTED,
        Node("suite", "test", _check_suite),
        dataclasses.replace(import_check.CHECK, make=import_check.import_in_clean_image),
        *(check for check in all_checks() if check not in (import_check.CHECK, test_check.CHECK)),
        Node("kit", "test", functools.partial(_write_kit, path, thin)),
    )
    with tempfile.TemporaryDirectory() as out:
        request = Request("test", Path(out), wheels_from=earlier)
        failure = run_nodes(project, target, request, nodes, observer, for_kit=True)
    return dataclasses.replace(failure, log=None) if failure else None
