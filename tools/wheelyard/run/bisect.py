"""Finds the first bad commit with git's own bisection, in a clone, so that the checkout is never touched."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from wheelyard.base.errors import EXIT_INTERRUPTED, UnusableEnvironment, UsageError, WheelyardError
from wheelyard.base.git import GitFailed, ask_git, find_commit, git, git_names
from wheelyard.results.report import STEPS
from wheelyard.results.suite import EmptySuite
from wheelyard.run.job import RunResult

BEFORE_ANY_STEP = "settings"
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")
_SUBMODULE_MODE = "160000"
_ONLY_SKIPPED_ARE_LEFT = 2  # git bisect's exit code


@dataclass(frozen=True)
class Trial:
    """How one commit fared."""

    failed_step: str | None
    detail: str = ""

    @classmethod
    def of(cls, result: RunResult) -> Trial:
        if result.exit_code == EXIT_INTERRUPTED:
            raise KeyboardInterrupt
        for target in result.report.targets:
            if target.outcome == "blocked":  # says nothing about the commit
                raise UnusableEnvironment(
                    f"{target.id} is blocked: {target.detail}", "Put that right, and try again."
                )
        if not result.failures:
            return cls(None)
        failure = result.failures[0]
        # A suite with no such test, or one that cannot be set up, has not shown the fault.
        if isinstance(failure.error, UsageError | EmptySuite):
            return cls(BEFORE_ANY_STEP, failure.error.cause)
        return cls(failure.step, failure.error.cause)

    def compared_with(self, bad_step: str) -> Literal["good", "bad", "skip"]:
        """Judge this trial against the step at which the bad commit fails.

        A commit is bad if it fails at the same step as BAD. One that stops earlier shows nothing.
        """
        if self.failed_step == bad_step:
            return "bad"
        order = [BEFORE_ANY_STEP, *STEPS, None]
        if order.index(self.failed_step) > order.index(bad_step):
            return "good"
        return "skip"


def _resolve(top: Path, name: str) -> str:
    commit = find_commit(top, name)
    if commit is None:
        raise UsageError(f"`{name}` is not a commit", "Name a tag, a branch or a hash that git knows here.")
    return commit


def _clone(source: Path, destination: Path) -> None:
    git(source, *_NO_HOOKS, "clone", "--quiet", "--no-checkout", str(source), str(destination))


def _check_out(clone: Path, commit: str) -> None:
    git(clone, *_NO_HOOKS, "checkout", "--quiet", "--force", "--detach", commit)


def _fill_submodules(original: Path, clone: Path) -> None:
    """Check out submodules from the checkout's own copies, so that no network or credentials are needed."""
    for entry in git_names(clone, "ls-files", "--stage", "-z"):
        facts, _, name = entry.partition("\t")
        mode, commit, _stage = facts.split()
        if mode != _SUBMODULE_MODE or not (original / name / ".git").exists():
            continue
        if not (clone / name / ".git").exists():
            _clone(original / name, clone / name)
        with contextlib.suppress(GitFailed):  # the checkout never fetched it; the build says if that matters
            _check_out(clone / name, commit)
        _fill_submodules(original / name, clone / name)


class Bisection:
    def __init__(
        self, top: Path, clone: Path, run_trial: Callable[[], Trial], say: Callable[[str], None]
    ) -> None:
        """Prepare a bisection. `run_trial` tries whatever is checked out in `clone`."""
        self._top = top
        self._clone = clone
        self._run_trial = run_trial
        self._say = say

    def describe(self, commit: str) -> str:
        return git(self._top, "log", "-1", "--format=%h %s", commit).strip()

    def search(self, good_name: str, bad_name: str) -> list[str]:
        """Return the first bad commit, or all that it may be where skipped commits hide it."""
        good, bad = _resolve(self._top, good_name), _resolve(self._top, bad_name)
        if good == bad or ask_git(self._top, "merge-base", good, bad) != good:
            raise UsageError(f"{good_name} is not an ancestor of {bad_name}", "Name the good commit first.")
        _clone(self._top, self._clone)
        oldest = self._try(good)
        if oldest.failed_step:
            raise WheelyardError(f"{good_name} is not good: {oldest.detail}", "Name an older commit.")
        bad_step = self._try(bad).failed_step
        if bad_step is None:
            raise WheelyardError(f"{bad_name} is not bad: it passes", "Check the target and the test.")

        git(self._clone, "bisect", "start", "--no-checkout", bad, good)
        tried = {good, bad}
        # When git has nothing more to ask, BISECT_HEAD stays at a commit that has been tried.
        while (commit := find_commit(self._clone, "BISECT_HEAD")) and commit not in tried:
            tried.add(commit)
            word = self._try(commit).compared_with(bad_step)
            git(self._clone, "bisect", word, commit, codes=(0, _ONLY_SKIPPED_ARE_LEFT))
        not_good = git(self._clone, "for-each-ref", "--format=^%(objectname)", "refs/bisect/good-*").split()
        return git(self._clone, "rev-list", "refs/bisect/bad", *not_good).split()

    def _try(self, commit: str) -> Trial:
        _check_out(self._clone, commit)
        git(self._clone, "clean", "-ffdxq")
        _fill_submodules(self._top, self._clone)
        trial = self._run_trial()
        result = f"fails at the {trial.failed_step} step" if trial.failed_step else "passes"
        self._say(f"{self.describe(commit)}: {result}")
        return trial
