"""The copy of the checkout in which the tests run: every file but the sources that could replace the wheel.

Where the wheel has a file, the copy gets a link to the installed one. So pytest finds what it would find in
the checkout, under the same names and settings, and all that it imports is the wheel's.
"""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import dataclass

from wheelyard.base.metadata import WheelMetadata
from wheelyard.inside.messages.import_rules import SUITE_NAMES, ImportRules
from wheelyard.project.paths import folders_of, under, with_parents

# Directories and modules that support a project's development, which nobody expects its wheel to ship.
_FOR_DEVELOPERS = re.compile(
    r".*test.*|docs?|examples?|samples?|bench.*|scripts?|tools?|ci|dev|helpers?|fixtures?|support|setup|noxfile"
)
_TEST_FOLDER = re.compile(r"(.*_)?tests?(_.*)?|benchmarks?")
_IMPORTABLE = (".py", ".pyc", ".so")


@dataclass(frozen=True)
class SuiteFiles:
    listing: dict[str, str]
    rules: ImportRules
    left_out: list[str]  # the files of the wheel's packages that it lacks, named as it would; no tests


def _source_roots(names: Collection[str], wheel: WheelMetadata, package: str) -> dict[str, str]:
    """Return the directory that holds the source of each of the wheel's top-level modules."""
    modules = set(wheel.modules) - SUITE_NAMES
    matches: Counter[tuple[str, str]] = Counter()
    for name in names:
        parts = name.split("/")
        for depth, part in enumerate(parts):
            module = part.removesuffix(".py")
            if module in modules and "/".join(parts[depth:]) in wheel.members:
                matches[module, "/".join(parts[:depth])] += 1

    def likelihood(match: tuple[str, str]) -> tuple[int, bool, int]:
        return matches[match], under(match[1], {package}), -len(match[1])

    roots = {}
    for module, root in sorted(matches, key=likelihood):
        is_fixture = any(
            map(_TEST_FOLDER.fullmatch, posixpath.relpath(root or ".", package or ".").split("/"))
        )
        if not is_fixture:
            roots[module] = root
    return roots


def _suite_module(member: str, is_test: Callable[[str], bool], shipped_folders: Set[str]) -> str | None:
    """Return the outermost module of tests that a file of a shipped package is, or lies in.

    The file itself is not in the wheel. It is the package's own code if this returns None.
    """
    parts = member.removesuffix(".py").split("/")
    in_test_folder = False
    for depth in range(1, len(parts) - 1):
        in_test_folder = in_test_folder or bool(_TEST_FOLDER.fullmatch(parts[depth]))
        if in_test_folder and "/".join(parts[: depth + 1]) not in shipped_folders:
            return ".".join(parts[: depth + 1])
    if in_test_folder or is_test(member) or parts[-1] == "conftest":
        return ".".join(parts)
    return None


def _test_packages(names: Collection[str], is_test: Callable[[str], bool]) -> set[str]:
    """Return the directories in which at least half of the modules, at any depth, are test files."""
    tests: Counter[str] = Counter()
    others: Counter[str] = Counter()
    for name in names:
        if name.endswith(".py") and posixpath.basename(name) not in ("__init__.py", "conftest.py"):
            (tests if is_test(name) else others).update(folders_of([name]))
    return {folder for folder, count in tests.items() if count >= others[folder]}


def _unshipped_sources(names: Collection[str], roots: Set[str], for_tests: Set[str]) -> dict[str, str]:
    """Return the packages and modules beside the wheel's own sources, each with its file or directory."""
    found = {}
    for name in names:
        path = name.removesuffix("/__init__.py")
        folder, base = posixpath.split(path)
        module = base.removesuffix(".py")
        is_source = name.endswith(".py") and folder in roots and module.isidentifier()
        if is_source and not (_FOR_DEVELOPERS.fullmatch(module) or path in for_tests):
            found[module] = path
    return found


def arrange_files(
    listing: Mapping[str, str],
    wheel: WheelMetadata,
    package: str,
    *,
    is_test: Callable[[str], bool],
    allowed: Set[str],
) -> SuiteFiles:
    """Choose the tests' files among `listing`. All paths are from the top of the checkout.

    `package` is the directory that was built. `allowed` has the paths that are known to belong to the suite,
    whose modules the tests may import although the wheel does not ship them.
    """
    roots = _source_roots(listing, wheel, package)
    shipped_folders = folders_of(wheel.members)
    sources = {posixpath.join(root, module): root for module, root in roots.items()}
    sources |= {f"{path}.py": root for path, root in sources.items()}

    packages = {name.replace(".", "/") for name in wheel.packages}
    kept, suite_modules, left_out = {}, {}, []
    for name, signature in listing.items():
        root = next((sources[path] for path in with_parents(name) if path in sources), None)
        if root is not None:
            member = name.removeprefix(f"{root}/") if root else name
            if member in wheel.members or member in shipped_folders:
                continue
            module = _suite_module(member, is_test, shipped_folders)
            if module is None and under(member, packages):
                left_out.append(member)
            if member.endswith(_IMPORTABLE):
                if module is None:
                    continue
                suite_modules[module] = posixpath.join(root, *module.split(".")[:-1])
        kept[name] = signature

    searched = {*roots.values(), package, posixpath.join(package, "src")}
    for_tests = allowed | folders_of(allowed) | _test_packages(listing, is_test)
    unshipped = _unshipped_sources(listing, searched, for_tests)
    rules = ImportRules(
        wheel_modules=sorted(set(wheel.modules) - SUITE_NAMES),
        source_roots=dict(sorted(roots.items())),
        suite_modules=dict(sorted(suite_modules.items())),
        unshipped={module: unshipped[module] for module in sorted(unshipped) if module not in wheel.modules},
    )
    return SuiteFiles(kept, rules, sorted(left_out))
