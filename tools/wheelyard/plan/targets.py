"""The targets that the settings and a selection add up to."""

from __future__ import annotations

import fnmatch
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wheelyard.config.archs import Arch, parse_archs
from wheelyard.config.layers import Merged, settings_error
from wheelyard.config.load import Project
from wheelyard.config.model import PYTHONS, Settings, Toolchain
from wheelyard.errors import UsageError, did_you_mean
from wheelyard.plan.selection import Selection, parse_selection, python_name
from wheelyard.toolchains import definitions
from wheelyard.toolchains.definitions import ImageRecipe

PLATFORM = "linux-x86_64"
STEPS = ("image", "sdist", "wheel", "repair", "audit", "test")


@dataclass(frozen=True)
class Target:
    id: str
    platform: str
    python: str
    build_python: str  # older than `python` where one wheel serves several
    variant: str
    axes: Mapping[str, str]
    profiles: tuple[str, ...]
    named: bool  # its variant was asked for by name, so it is never left out quietly
    merged: Merged
    toolchain: Toolchain
    archs: tuple[Arch, ...]
    label: str

    @property
    def settings(self) -> Settings:
        return self.merged.settings

    @property
    def selector(self) -> str:
        """The `--with` list that selects this target alone."""
        return ",".join((python_name(self.python), self.variant, *self.axes.values(), *self.profiles))

    def entries(self) -> Iterator[tuple[str, Any, str]]:
        """Each setting with its value and origin, less the toolchains that this target does not use."""
        own = f"toolchains.{self.settings.toolchain}."
        for key, value, origin in self.merged.entries():
            if key == "archs" and value is None and self.archs:
                yield key, [arch.name for arch in self.archs], "the toolchain's default"
            elif key.startswith(own) or not key.startswith("toolchains."):
                yield key, value, origin

    @property
    def build_image(self) -> ImageRecipe:
        return definitions.toolchain_image(self.settings, self.toolchain, self.build_python, self.platform)

    @property
    def test_toolchain_image(self) -> ImageRecipe:
        """For tests that compile, and for requirements of the tests that have no wheel."""
        return definitions.toolchain_image(self.settings, self.toolchain, self.python, self.platform)

    @property
    def test_image(self) -> ImageRecipe:
        if self.settings.test.compiler or self.settings.build.sanitize:
            return self.test_toolchain_image
        return definitions.clean_image(self.settings, self.toolchain, self.python, self.platform)


class _Invalid(Exception):
    """A target's merged settings contradict each other."""


def _toolchain(merged: Merged, variant: str) -> Toolchain:
    settings = merged.settings
    known = ", ".join(sorted(settings.toolchains))
    if settings.toolchain is None:
        raise _Invalid(f'variant `{variant}` needs `toolchain = "..."`; known: {known}')
    if settings.toolchain not in settings.toolchains:
        suggestion = did_you_mean(settings.toolchain, settings.toolchains)
        where = merged.where("toolchain")
        raise _Invalid(f"{where}: unknown toolchain `{settings.toolchain}`{suggestion}; known: {known}")
    toolchain = definitions.resolve_toolchain(settings, settings.toolchain)
    major = (settings.toolchains[settings.toolchain].release or "").partition(".")[0]
    if toolchain.vendor == "cuda" and settings.cuda and major and not settings.cuda.startswith(f"{major}."):
        raise _Invalid(
            f"{merged.where('cuda')}: variant `{variant}` is for CUDA {major}, not {settings.cuda}; "
            "set `cuda` in the table of the variant that it belongs to"
        )
    return toolchain


def _archs(merged: Merged, toolchain: Toolchain, variant: str) -> tuple[Arch, ...]:
    """A list that several variants share may name both vendors; each takes its own."""
    written = merged.settings.archs
    listed = parse_archs(toolchain.archs if written is None else written)
    own = tuple(arch for arch in listed if arch.vendor == toolchain.vendor)
    where = merged.where("archs")
    for_this_variant = written is not None and merged.origins["archs",].table[-2:] == ("variant", variant)
    if for_this_variant and own != listed:
        foreign = ", ".join(arch.name for arch in listed if arch not in own)
        raise _Invalid(f"{where}: variant `{variant}` cannot compile {foreign}")
    if toolchain.vendor and not own:
        raise _Invalid(f"{where}: no architecture for variant `{variant}`; set `archs` in its table")
    known = toolchain.known_archs
    if unknown := [arch.name for arch in own if known and arch.name.partition(":")[0] not in known]:
        choices = ", ".join(name for name in known if not name.startswith("compute_"))
        raise _Invalid(
            f"{where}: {toolchain.vendor} {toolchain.release} (variant `{variant}`) cannot compile "
            f"{', '.join(unknown)}; it knows {choices}"
        )
    return own


def _label(merged: Merged, toolchain: Toolchain, variant: str, axes: Mapping[str, str]) -> str:
    template = merged.settings.label
    if merged.settings.naming == "none":
        return ""
    major, _, minor = (toolchain.release or "").partition(".")
    values = {"variant": variant, "major": major, "minor": minor, **axes}
    label = ".".join((variant, *axes.values())) if template is None else definitions.expand(template, values)
    if label and not re.fullmatch(r"[a-z0-9]+([._-][a-z0-9]+)*", label, re.IGNORECASE):
        raise _Invalid(
            f"{merged.where('label')}: gives `{label}`, but a label is letters and digits joined by dots; "
            f"it may use {', '.join(f'{{{name}}}' for name in values)}"
        )
    return re.sub(r"[_-]", ".", label.lower())


_Point = tuple[str, str, dict[str, str], bool]  # Python, variant, axis values, variant named


def _points(project: Project, settings: Settings, selection: Selection) -> Iterator[_Point]:
    parts = selection.ids or [selection]
    if selection.ids and (selection.pythons or selection.variants or selection.axes):
        parts = [*parts, selection]
    for part in parts:
        axis_values = [part.axes.get(axis) or list(values) for axis, values in project.axes.items()]
        for python, variant, *values in itertools.product(
            part.pythons or settings.python, part.variants or settings.variants, *axis_values
        ):
            yield python, variant, dict(zip(project.axes, values, strict=True)), bool(part.variants)


def _target(project: Project, profiles: Sequence[str], point: _Point) -> Target:
    python, variant, axes, named = point
    merged = project.merged(profiles, variant, axes)
    settings = merged.settings
    toolchain = _toolchain(merged, variant)
    if {"address", "thread"} <= set(settings.build.sanitize):
        raise _Invalid(f"{merged.where('build', 'sanitize')}: `address` and `thread` exclude each other")
    return Target(
        id=_target_id(point),
        platform=PLATFORM,
        python=python,
        build_python=min((python, *settings.python), key=PYTHONS.index) if settings.build.once else python,
        variant=variant,
        axes=axes,
        profiles=tuple(profiles),
        named=named,
        merged=merged,
        toolchain=toolchain,
        archs=_archs(merged, toolchain, variant),
        label=_label(merged, toolchain, variant, axes),
    )


def _target_id(point: _Point) -> str:
    return "-".join((python_name(point[0]), point[1], *point[2].values()))


def select_targets(project: Project, names: Sequence[str]) -> list[Target]:
    selection = parse_selection(project, list(names))
    settings = project.settings(selection.profiles)
    targets: dict[str, Target] = {}
    problems = []
    for point in _points(project, settings, selection):
        name = _target_id(point)
        if name in targets or any(fnmatch.fnmatchcase(name, pattern) for pattern in settings.exclude):
            continue
        try:
            targets[name] = _target(project, selection.profiles, point)
        except _Invalid as problem:
            problems.append(str(problem))
    if problems:
        raise settings_error(problems)
    if not targets:
        raise UsageError(
            "`exclude` leaves none of the selected targets", "Select others, or change `exclude`."
        )
    return list(targets.values())
