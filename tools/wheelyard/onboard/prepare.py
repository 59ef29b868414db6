"""All that `init` does before it writes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from wheelyard.base.platforms import host_platform
from wheelyard.ci.workflows import workflow_files
from wheelyard.onboard import answers
from wheelyard.onboard.answers import Interview
from wheelyard.onboard.changes import Changes, add_noxfile, add_settings, settings_file
from wheelyard.onboard.draft import Draft
from wheelyard.onboard.propose import Choices, propose, suggest
from wheelyard.onboard.repository import inspect_repository
from wheelyard.onboard.stale import convert_workflows
from wheelyard.onboard.survey import Survey


@dataclass(frozen=True)
class Given:
    """Answers from the command line, which are not asked for again."""

    python: str | None = None
    variants: str | None = None
    workflows: bool | None = None


def _choose(survey: Survey, given: Given, interview: Interview) -> Choices:
    parse_pythons = partial(answers.parse_pythons, supported=survey.pythons)
    parse_variants = partial(answers.parse_variants, platform=host_platform())
    pythons = None if given.python is None else parse_pythons(given.python)
    variants = None if given.variants is None else parse_variants(given.variants)
    usual = suggest(survey)
    return replace(
        usual,
        pythons=pythons or interview.ask("Pythons to build for", ", ".join(usual.pythons), parse_pythons),
        variants=variants or interview.ask("Variants", ", ".join(usual.variants), parse_variants),
    )


def _draft(survey: Survey, choices: Choices) -> Draft:
    draft = propose(survey, choices)
    stale, left_out = convert_workflows(survey.root)
    for key, value in (stale or {}).items():
        draft.set(f"stale.{key}", value)
    draft.left_out += left_out
    return draft


def prepare(survey: Survey, given: Given, interview: Interview) -> tuple[Changes, Draft]:
    changes = Changes(survey.root)
    if existing := settings_file(survey):
        draft = Draft()
        changes.kept.append(existing)
        if given.python or given.variants:
            draft.notes.append(
                f"--python and --variants change nothing, since {existing} has settings already."
            )
    else:
        draft = _draft(survey, _choose(survey, given, interview))
        add_settings(changes, draft)
    add_noxfile(changes, draft)
    repository = inspect_repository(survey.root)
    workflows = given.workflows
    if workflows is None and repository.is_above:
        draft.notes.append("No workflows were written: GitHub reads them only at the top of a repository.")
    elif workflows is None:
        workflows = interview.ask("Write GitHub workflows", "yes", answers.parse_yes_or_no)
    if workflows:
        for name, text in workflow_files(branch=repository.branch).items():
            changes.create(name, text)
    return changes, draft
