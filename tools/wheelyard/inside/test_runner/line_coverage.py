"""Line coverage: measured in each test process, then joined and given the repository's paths."""

from __future__ import annotations

import importlib.util
import json
import os
import sys
import warnings

import coverage
import pytest

from ..messages.job_spec import FORMAT, RoundSpec
from .thresholds import measured_part


def measure(config: pytest.Config, round_spec: RoundSpec) -> None:
    names = list(round_spec["job"].coverage)
    meter = coverage.Coverage(
        data_file=round_spec["coverage_data"], data_suffix=True, source=[], source_pkgs=names
    )
    meter.set_option("run:relative_files", False)
    meter.start()

    def save() -> None:
        meter.stop()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a process may well import none of the package
            meter.save()

    config.add_cleanup(save)


def _installed_places(name: str) -> list[str]:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return []
    places = [] if spec is None else spec.submodule_search_locations or [spec.origin or ""]
    return [os.path.realpath(place) for place in places if place]


def _repository_path(file: str, places: dict[str, str]) -> str:
    for place, replacement in places.items():
        if file == place or file.startswith(place + os.sep):
            return os.path.normpath(replacement + file[len(place) :])
    return os.path.relpath(file)


def main(destination: str) -> int:
    request = json.load(sys.stdin)
    places = {place: path for name, path in request["sources"].items() for place in _installed_places(name)}
    meter = coverage.Coverage(data_file=request["data"])
    meter.set_option("run:relative_files", False)
    meter.combine([os.path.dirname(request["data"])])
    files = {}
    for file in sorted(meter.get_data().measured_files()):
        try:
            _, statements, _, missing, _ = meter.analysis2(file)
        except coverage.CoverageException as error:
            print(f"wheelyard: no coverage of {file}: {error}")
            continue
        files[_repository_path(file, places)] = {"statements": statements, "missing": missing}
    with open(destination, "w", encoding="utf-8") as stream:
        json.dump({"format": FORMAT, "files": files}, stream)
    if least := meter.config.fail_under:
        part = measured_part(
            meter, least, meter.config.precision, lambda file: _repository_path(file, places)
        )
        with open(request["threshold"], "w", encoding="utf-8") as stream:
            json.dump(part, stream)
    return 0
