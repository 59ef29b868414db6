"""PyPI's own rules, which other package indexes need not share. `stage` and `publish` ask here.

They are those of its upload API, less the ones that depend on the project's account, such as a file's size.
"""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import urlsplit

import readme_renderer.rst
import trove_classifiers
import twine.exceptions
import twine.package
from packaging.metadata import RawMetadata
from packaging.requirements import Requirement
from packaging.utils import parse_sdist_filename, parse_wheel_filename

from wheelyard.base.text import escape_controls
from wheelyard.release.manifest import refuse

_LONGEST_SUMMARY = 512
_LONGEST_LINK_LABEL = 32
_PLAIN_LINUX = ("linux_armv6l", "linux_armv7l")  # the only such tags that it takes


def _name_problems(name: str) -> Iterator[str]:
    if name.endswith(".whl"):
        _, version, _, tags = parse_wheel_filename(name)
        for platform in sorted({tag.platform for tag in tags}.difference(_PLAIN_LINUX)):
            if platform.startswith("linux_"):
                yield f"PyPI does not take the platform tag {platform}; it wants a manylinux one"
    else:
        _, version = parse_sdist_filename(name)
    if version.local:
        yield 'PyPI does not take local versions; set `naming = "suffix"`, or send it only the sdist'


def _description_problems(fields: RawMetadata) -> Iterator[str]:
    """Yield the problems with a reStructuredText description. Markdown and plain text always render."""
    kind = fields.get("description_content_type", "text/x-rst").partition(";")[0].strip().lower()
    if kind == "text/x-rst" and (description := fields.get("description", "")).strip():
        complaints = io.StringIO()
        if readme_renderer.rst.render(description, stream=complaints) is None:
            reason = complaints.getvalue().partition("\n")[0].replace("<string>:", "line ")
            yield f"the description does not render as reStructuredText ({reason})"


def _classifier_problems(fields: RawMetadata) -> Iterator[str]:
    for classifier in fields.get("classifiers", ()):
        if classifier in trove_classifiers.deprecated_classifiers:
            yield f"the classifier `{classifier}` is deprecated"
        elif classifier not in trove_classifiers.classifiers:
            yield f"`{classifier}` is not a classifier that the package trove-classifiers knows"


def _link_problems(fields: RawMetadata) -> Iterator[str]:
    links = fields.get("project_urls", {})
    for label in links:
        if len(label) > _LONGEST_LINK_LABEL:
            yield f"the label of the link `{label}` is over {_LONGEST_LINK_LABEL} characters"
    for address in filter(None, (fields.get("home_page"), fields.get("download_url"), *links.values())):
        if not address.lower().startswith(("http:", "https:")):
            yield f"the link `{address}` is not an http or https address"


def _metadata_problems(path: Path) -> Iterator[str]:
    try:
        fields = twine.package.PackageFile.from_filename(str(path), None).metadata
    except twine.exceptions.InvalidDistribution as error:
        yield str(error)
        return
    yield from _description_problems(fields)
    yield from _classifier_problems(fields)
    yield from _link_problems(fields)
    for requirement in map(Requirement, fields.get("requires_dist", ())):
        if requirement.url:  # which may hold a password
            yield f"`{requirement.name}` is required by a direct URL ({urlsplit(requirement.url).hostname})"
    if len(fields.get("summary", "")) > _LONGEST_SUMMARY:
        yield f"the summary is over {_LONGEST_SUMMARY} characters"
    if fields.get("license") and fields.get("license_expression"):
        yield "it has both License and License-Expression"


def remarks(paths: Sequence[Path]) -> list[str]:
    """Return what is wrong with the metadata, for a release that may yet be sent to PyPI by hand."""
    problems = dict.fromkeys(problem for path in paths for problem in _metadata_problems(path))
    return [escape_controls(f"PyPI would refuse this release: {problem}") for problem in problems]


def check(paths: Sequence[Path]) -> None:
    """Refuse with all that PyPI would object to. Wheels share their faults, so each is told once."""
    first_seen: dict[str, str] = {}
    for path in paths:
        for problem in (*_name_problems(path.name), *_metadata_problems(path)):
            first_seen.setdefault(problem, path.name)
    problems = [escape_controls(f"{name}: {problem}") for problem, name in first_seen.items()]
    refuse("PyPI would refuse this release", problems, "Correct the project, and build it again.")
