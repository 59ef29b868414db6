"""Finds the first bad commit with git's own bisection, in a clone, so that the checkout is never touched."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from wheelyard import errors
from wheelyard.errors import UnusableEnvironment, UsageError, WheelyardError
from wheelyard.plan.targets import STEPS
from wheelyard.run.git import git
from wheelyard.run.main_job import Ending

Verdict = Literal["good", "bad", "skip"]
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")


@dataclass(frozen=True)
class Trial:
    failed_step: str | None  # "settings" if the run did not start
    detail: str = ""

    @classmethod
    def of(cls, ending: Ending) -> Trial:
        if ending.exit_code == errors.EXIT_INTERRUPTED:
            raise KeyboardInterrupt
        for target in ending.report.targets:
            if target.outcome == "blocked":  # says nothing about the commit
                raise UnusableEnvironment(
                    f"{target.id} is blocked: {target.detail}", "Put that right, and try again."
                )
        if not ending.failures:
            return cls(None)
        failure = ending.failures[0]
        # A suite with no such test, or one that cannot be set up, has not shown the fault.
        inconclusive = (
            isinstance(failure.error, UsageError) or "no tests were collected" in failure.error.cause
        )
        return cls("settings" if inconclusive else failure.step, failure.error.cause)


def _resolve(top: Path, name: str) -> str:
    commit = git(
        top, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}", check=False
    )
    if not commit:
        raise UsageError(f"`{name}` is not a commit", "Name a tag, a branch or a hash that git knows here.")
    return commit.strip()


class Bisection:
    def __init__(
        self, top: Path, clone: Path, trial: Callable[[], Trial], say: Callable[[str], None]
    ) -> None:
        self._top, self._clone, self._trial, self._say = top, clone, trial, say

    def describe(self, commit: str) -> str:
        return git(self._top, "log", "-1", "--format=%h %s", commit).strip()

    def _check_out(self, commit: str) -> None:
        git(self._clone, *_NO_HOOKS, "checkout", "--quiet", "--force", "--detach", commit)
        git(self._clone, "clean", "-ffdxq")
        self._fill_submodules(self._top, self._clone)

    def _fill_submodules(self, original: Path, clone: Path) -> None:
        """From the checkout's own copies, so that no network and no credentials are needed."""
        for commit, name in re.findall(
            r"(?:^|\0)160000 (\w+) \d\t([^\0]+)", git(clone, "ls-files", "--stage", "-z")
        ):
            if (original / name / ".git").exists():
                if not (clone / name / ".git").exists():
                    _clone(original / name, clone / name)
                git(
                    clone / name,
                    *_NO_HOOKS,
                    "checkout",
                    "--quiet",
                    "--force",
                    "--detach",
                    commit,
                    check=False,
                )
                self._fill_submodules(original / name, clone / name)

    def _try(self, commit: str) -> Trial:
        self._check_out(commit)
        trial = self._trial()
        result = f"fails at the {trial.failed_step} step" if trial.failed_step else "passes"
        self._say(f"{self.describe(commit)}: {result}")
        return trial

    def search(self, good_name: str, bad_name: str) -> Sequence[str]:
        """The first bad commit, or all that it may be where skipped commits hide it."""
        good, bad = _resolve(self._top, good_name), _resolve(self._top, bad_name)
        if good == bad or git(self._top, "merge-base", good, bad, check=False).strip() != good:
            raise UsageError(f"{good_name} is not an ancestor of {bad_name}", "Name the good commit first.")
        _clone(self._top, self._clone)
        if (trial := self._try(good)).failed_step:
            raise WheelyardError(f"{good_name} is not good: {trial.detail}", "Name an older commit.")
        if not (sought := self._try(bad).failed_step):
            raise WheelyardError(f"{bad_name} is not bad: it passes", "Check the target and the test.")
        answer = git(self._clone, "bisect", "start", "--no-checkout", bad, good)
        while answer.startswith("Bisecting"):
            commit = git(self._clone, "rev-parse", "BISECT_HEAD").strip()
            answer = git(self._clone, "bisect", _verdict(self._try(commit), sought), commit, check=False)
        marked_good = git(
            self._clone, "for-each-ref", "--format=^%(objectname)", "refs/bisect/good-*"
        ).split()
        return git(self._clone, "rev-list", "refs/bisect/bad", *marked_good).split()


def _clone(source: Path, destination: Path) -> None:
    git(source, *_NO_HOOKS, "clone", "--quiet", "--shared", "--no-checkout", str(source), str(destination))


def _verdict(trial: Trial, sought: str) -> Verdict:
    """Bad is failing at the step where the bad end fails. One that stops earlier shows nothing."""
    order = ["settings", *STEPS, None]
    if trial.failed_step == sought:
        return "bad"
    return "good" if order.index(trial.failed_step) > order.index(sought) else "skip"
