"""`coverage.xml`: the lines that any shard of any target ran, in Cobertura's format."""

from __future__ import annotations

import posixpath
import time
from collections import defaultdict
from collections.abc import Iterable

import msgspec

from wheelyard.base.errors import WheelyardError
from wheelyard.inside.messages.job_spec import COVERAGE_FILE
from wheelyard.report.text import attribute
from wheelyard.results.suite import SuiteResult

FILE_NAME = "coverage.xml"
Coverage = dict[str, dict[int, bool]]  # path in the repository -> line of a statement -> whether it ran


class _Lines(msgspec.Struct):
    statements: list[int]
    missing: set[int]


class _CoverageFile(msgspec.Struct):
    files: dict[str, _Lines]


def merge_coverage(suites: Iterable[SuiteResult]) -> Coverage:
    merged: Coverage = defaultdict(dict)
    for path in (each.folder / COVERAGE_FILE for suite in suites for each in suite.recordings):
        if not path.is_file():
            continue
        try:
            files = msgspec.json.decode(path.read_bytes(), type=_CoverageFile).files
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise WheelyardError(f"{path} is damaged: {error}", "Run the job that wrote it again.") from error
        for name, lines in files.items():
            known = merged[name]
            for line in lines.statements:
                known[line] = known.get(line, False) or line not in lines.missing
    return dict(sorted(merged.items()))


def count_lines(files: Iterable[dict[int, bool]]) -> tuple[int, int]:
    """Return (covered lines, total lines)."""
    hits = [hit for lines in files for hit in lines.values()]
    return sum(hits), len(hits)


def _rates(files: Iterable[dict[int, bool]]) -> str:
    covered, total = count_lines(files)
    return f'line-rate="{covered / total if total else 1:.4f}" branch-rate="0" complexity="0"'


def render_cobertura(coverage: Coverage) -> str:
    covered, total = count_lines(coverage.values())
    packages: dict[str, Coverage] = defaultdict(dict)
    for path, lines in coverage.items():
        packages[posixpath.dirname(path).replace("/", ".") or "."][path] = lines
    parts = [
        '<?xml version="1.0" encoding="utf-8"?>',
        f'<coverage version="wheelyard" timestamp="{int(time.time() * 1000)}" {_rates(coverage.values())} '
        f'lines-covered="{covered}" lines-valid="{total}" branches-covered="0" branches-valid="0">',
        "<sources><source>.</source></sources><packages>",
    ]
    for package, files in packages.items():
        parts.append(f'<package name="{attribute(package)}" {_rates(files.values())}><classes>')
        for path, lines in files.items():
            name = attribute(posixpath.basename(path))
            parts.append(
                f'<class name="{name}" filename="{attribute(path)}" {_rates([lines])}><methods/><lines>'
            )
            parts += (f'<line number="{line}" hits="{int(hit)}"/>' for line, hit in sorted(lines.items()))
            parts.append("</lines></class>")
        parts.append("</classes></package>")
    return "\n".join([*parts, "</packages></coverage>\n"])
