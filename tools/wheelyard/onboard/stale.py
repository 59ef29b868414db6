"""Turning a repository's actions/stale steps into `[tool.wheelyard.stale]`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import yaml

from wheelyard.config.stale import MAX_DAYS, Rule, StaleSettings

_MAX_WORKFLOW_BYTES = 1 << 20
_KINDS = {"issue": "issues", "pr": "pull-requests"}
_WITHOUT_EFFECT = ("repo-token", "ascending", "sort-by", "enable-statistics")
_WHY_NOT = {
    "operations-per-run": "a run's budget is `max-requests` and `max-writes`",
    "debug-only": "pass --dry-run instead, or the rules will act",
    "delete-branch": "branches are never deleted",
    "start-date": "the rules apply to items of any age",
    "stale-when-updated": "a person's activity always clears the mark",
    "ignore-": "a person's activity always restarts the clock",
    "labels-to-": "only the mark is added and removed",
    "close-issue-label": "only the mark is added and removed",
    "close-pr-label": "only the mark is added and removed",
}
_Table = dict[str, Any]


class _Inputs:
    """A step's `with:`, which remembers what was used."""

    def __init__(self, where: str, values: dict[str, Any], notes: list[str]) -> None:
        self._where = where
        self._notes = notes
        self._values = {name.lower(): value for name, value in values.items() if value != ""}
        self._used = set(_WITHOUT_EFFECT)

    def note(self, text: str) -> None:
        if (note := f"{self._where}: {text}") not in self._notes:
            self._notes.append(note)

    def text(self, *names: str) -> str | None:
        """Return the first of `names` that is set.

        Raises ValueError if only GitHub could work out its value.
        """
        self._used.update(names)
        name = next((name for name in names if name in self._values), None)
        if name is None:
            return None
        value = self._values[name]
        if not isinstance(value, str) or "${{" in value:
            raise ValueError(f"`{name}` is an expression or a list, not a plain value")
        return value.strip()

    def optional(self, *names: str) -> str | None:
        """Return an input as `text` does, if losing it cannot get the wrong item closed."""
        try:
            return self.text(*names)
        except ValueError as error:
            self.note(f"{error}, so the default stands in for it")
            return None

    def names(self, *inputs: str) -> list[str]:
        return [name.strip() for name in (self.text(*inputs) or "").split(",") if name.strip()]

    def flag(self, *names: str) -> bool:
        return (self.text(*names) or "").lower() == "true"

    def days(self, kind: str, event: str, default: int) -> float:
        text = self.text(f"days-before-{kind}-{event}", f"days-before-{event}")
        try:
            number = float(text or default)
        except ValueError:
            number = math.nan
        if not -MAX_DAYS <= number < math.inf:
            raise ValueError(f"`{text}` is not a number of days")
        return min(MAX_DAYS, int(number) if number.is_integer() else number)

    def note_unused(self) -> None:
        for name, value in self._values.items():
            changes_nothing = str(value).lower() == ("true" if "stale-when-updated" in name else "false")
            if name not in self._used and not changes_nothing:
                why = next((why for part, why in _WHY_NOT.items() if part in name), "it has no counterpart")
                self.note(f"`{name}` was not carried over: {why}")


def convert_workflows(root: Path) -> tuple[dict[str, Any] | None, list[str]]:
    """Return the table, or None if no workflow uses actions/stale; and notes on what was not carried over."""
    notes: list[str] = []
    steps = list(_stale_steps(root, notes))
    if not steps:
        return None, notes
    table: _Table = {}
    rules: list[_Table] = []
    for inputs in steps:
        try:
            shared = dict(table)
            converted = [rule for kind in _KINDS if (rule := _convert(inputs, kind, shared))]
            msgspec.convert(shared | {"rule": converted}, StaleSettings)
        except (ValueError, msgspec.ValidationError) as error:
            # A guess at labels, days or exemptions could close the wrong items.
            inputs.note(f"the step was not converted, because {error}; write its rule by hand")
            continue
        table = shared
        rules += _merge_kinds(converted)
        inputs.note_unused()
        inputs.note("remove this actions/stale step once `wheelyard stale` runs, or both will act")
    table = {key: value for key, value in table.items() if value is not False}
    # The first match applies, so the catch-all rules go last.
    table["rule"] = sorted(rules, key=lambda rule: "all-items" in rule)
    if any("all-items" in rule for rule in rules):
        notes.append(
            "a rule with `all-items` also closes items that wait on the maintainers, as actions/stale did; "
            "add `awaiting-response = true` to it to spare them"
        )
    return table, notes


def _stale_steps(root: Path, notes: list[str]) -> Iterator[_Inputs]:
    folder = root / ".github" / "workflows"
    for path in sorted([*folder.glob("*.yml"), *folder.glob("*.yaml")]):
        name = path.relative_to(root).as_posix()
        try:
            with path.open("rb") as stream:
                content = stream.read(_MAX_WORKFLOW_BYTES + 1)
            if b"actions/stale" not in content.replace(b"\0", b"").lower():
                continue
            if len(content) > _MAX_WORKFLOW_BYTES:
                raise ValueError("it is over 1 MiB")
            # Every scalar stays a string, as it is for the action.
            workflow = yaml.load(content, Loader=yaml.BaseLoader)
        except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
            notes.append(
                f"{name}: it could not be read, so was not converted: {' '.join(str(error).split())}"
            )
            continue
        for job in _mapping(_mapping(workflow).get("jobs")).values():
            steps = _mapping(job).get("steps")
            if not isinstance(steps, list):
                continue
            for step in map(_mapping, steps):
                uses = step.get("uses")
                if isinstance(uses, str) and uses.strip().lower().partition("@")[0] == "actions/stale":
                    yield _Inputs(name, _mapping(step.get("with")), notes)


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _convert(inputs: _Inputs, kind: str, table: _Table) -> _Table | None:
    """Return the rule for issues or for pull requests. What all rules share goes into `table`."""
    any_of = inputs.names(f"any-of-{kind}-labels", "any-of-labels")
    all_of = inputs.names(f"only-{kind}-labels", "only-labels")
    if not any_of:
        any_of, all_of = all_of[:1], all_of[1:]
    until_stale, until_close = inputs.days(kind, "stale", 60), inputs.days(kind, "close", 7)
    reason = inputs.optional("close-issue-reason")
    rule = {
        "labels": any_of,
        "all-items": not any_of,
        "require-labels": all_of,
        "only": _KINDS[kind],
        "exempt-labels": inputs.names(f"exempt-{kind}-labels"),
        "days-until-stale": until_stale,
        "days-until-close": until_close if until_close >= 0 else None,
        "never-close": until_close < 0,
        "close-reason": reason if reason == "completed" and kind == "issue" else None,
        "stale-message": inputs.optional(f"stale-{kind}-message") or None,
        "close-message": inputs.optional(f"close-{kind}-message") or "",
    }
    mark = inputs.optional(f"stale-{kind}-label") or "Stale"
    exempt = {
        what: inputs.flag(f"exempt-all-{kind}-{what}", f"exempt-all-{what}")
        for what in ("assignees", "milestones")
    }
    named = {what: inputs.names(f"exempt-{kind}-{what}", f"exempt-{what}") for what in exempt}
    drafts = inputs.flag("exempt-draft-pr")
    if kind == "issue" and inputs.text("only-issue-types"):
        inputs.note("`only-issue-types` has no counterpart, so no rule for issues was written")
        return None
    if until_stale < 0:
        if until_close >= 0:
            inputs.note(f"{_KINDS[kind]} that are marked by hand will not be closed: they get no rule")
        return None
    if table.setdefault("label", mark).casefold() != mark.casefold():
        inputs.note(f"there is one mark, `{table['label']}`, so `{mark}` was not carried over")
    if rule["stale-message"] is None:
        inputs.note(f"{_KINDS[kind]} get the default warning, because nothing is closed without one")
    for what in exempt:
        _widen(inputs, table, f"exempt-{what}", exempt[what] or named[what])
    if drafts:
        table["exempt-drafts"] = True
    return {key: value for key, value in rule.items() if not (value is None or value is False or value == [])}


def _widen(inputs: _Inputs, table: _Table, key: str, value: bool | list[str]) -> None:
    known = table.setdefault(key, value or False)
    if known != (value or False):
        inputs.note(f"`{key}` differed between issues, pull requests or steps; it now holds for all of them")
        names = [name for each in (known, value) if isinstance(each, list) for name in each]
        table[key] = True in (known, value) or list(dict.fromkeys(names))


def _merge_kinds(rules: list[_Table]) -> list[_Table]:
    """Return one rule for issues and pull requests, if they differ only in what a rule can set separately."""
    if len(rules) != 2:
        return rules
    issues, pulls = ({key: value for key, value in rule.items() if key != "only"} for rule in rules)
    keys = {field.encode_name for field in msgspec.structs.fields(Rule)}
    differing = [key for key in issues | pulls if issues.get(key) != pulls.get(key) and key != "close-reason"]
    if all(f"pr-{key}" in keys and key in pulls for key in differing):
        return [issues | {f"pr-{key}": pulls[key] for key in differing}]
    return rules
