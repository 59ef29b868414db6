import textwrap

import msgspec
import pytest

from wheelyard.config.stale import StaleSettings
from wheelyard.onboard.stale import convert_workflows


@pytest.fixture
def convert(tmp_path):
    def run(*steps, text=None, encoding="utf-8"):
        listed = "".join(
            "    - uses: actions/stale@v9\n      with:\n"
            + textwrap.indent(textwrap.dedent(step), " " * 8)
            + "\n"
            for step in steps
        )
        folder = tmp_path / ".github" / "workflows"
        folder.mkdir(parents=True, exist_ok=True)
        text = text or f"on: workflow_dispatch\njobs:\n  a:\n    steps:\n    - run: date\n{listed}"
        (folder / "stale.yaml").write_text(text, encoding=encoding)
        table, notes = convert_workflows(tmp_path)
        msgspec.convert(table or {}, StaleSettings)
        return table, "\n".join(notes)

    return run


def test_no_step_gives_no_table(convert, tmp_path):
    assert convert_workflows(tmp_path) == (None, [])
    assert convert(text="# actions/stale was here\njobs: {a: {uses: ./b.yml}, b: 3}") == (None, "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_two_steps_become_two_rules(convert, encoding):
    table, notes = convert(
        """
        only-labels: "needs info"
        days-before-stale: 7
        days-before-pr-stale: "14"
        stale-issue-label: stale
        stale-pr-label: stale
        stale-issue-message: >
          Any news
          on the café?
        stale-pr-message: Still working on it?
        close-issue-reason: completed
        exempt-all-milestones: true
        repo-token: ${{ secrets.GITHUB_TOKEN }}
        """,
        """
        any-of-labels: help wanted, easy
        days-before-pr-stale: -1
        days-before-close: -1
        stale-issue-label: Stale
        stale-issue-message: Quiet.
        exempt-issue-labels: pinned,security
        exempt-all-milestones: true
        """,
        encoding=encoding,
    )
    assert table == {
        "label": "stale",
        "exempt-milestones": True,
        "rule": [
            {
                "labels": ["needs info"],
                "days-until-stale": 7,
                "pr-days-until-stale": 14,
                "days-until-close": 7,
                "close-reason": "completed",
                "stale-message": "Any news on the café?",
                "pr-stale-message": "Still working on it?",
                "close-message": "",
            },
            {
                "labels": ["help wanted", "easy"],
                "only": "issues",
                "exempt-labels": ["pinned", "security"],
                "days-until-stale": 60,
                "never-close": True,
                "stale-message": "Quiet.",
                "close-message": "",
            },
        ],
    }
    assert len(notes.splitlines()) == 1
    assert "remove this actions/stale step" in notes


def test_the_defaults_of_the_action_are_kept_and_its_catch_all_goes_last(convert):
    table, notes = convert("", "only-labels: a, b\ndays-before-close: 0")
    assert table["label"] == "Stale"
    assert [rule.get("require-labels") for rule in table["rule"]] == [["b"], None]
    assert table["rule"][0]["days-until-close"] == 0
    assert table["rule"][1] == {
        "all-items": True,
        "days-until-stale": 60,
        "days-until-close": 7,
        "close-message": "",
    }
    assert "awaiting-response = true" in notes


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("delete-branch: true", "`delete-branch`"),
        ("operations-per-run: 100", "`operations-per-run`"),
        ("remove-stale-when-updated: false", "`remove-stale-when-updated`"),
        ("close-issue-label: rotten", "`close-issue-label`"),
        ("invented-next-year: 1", "`invented-next-year`"),
        ("stale-pr-label: sleepy", "`sleepy`"),
        ("exempt-pr-assignees: someone", "`exempt-assignees`"),
        ("stale-issue-message: ${{ env.TEXT }}", "`stale-issue-message`"),
        ("only-issue-types: Bug", "`only-issue-types`"),
    ],
)
def test_what_is_lost_is_named(convert, line, named):
    table, notes = convert(line)
    assert table["rule"]
    assert named in notes


@pytest.mark.parametrize(
    "line", ["only-labels: ${{ matrix.label }}", "days-before-stale: soon", "exempt-issue-labels: [a]"]
)
def test_a_step_that_would_need_a_guess_gets_no_rule(convert, line):
    table, notes = convert(line)
    assert table == {"rule": []}
    assert "was not converted" in notes


@pytest.mark.parametrize("text", ["uses: actions/stale@v9\n  : [", "# actions/stale\n" + "[" * 5000])
def test_a_broken_workflow_is_a_note(convert, text):
    table, notes = convert(text=text)
    assert table is None
    assert notes.startswith(".github/workflows/stale.yaml: it could not be read")
