"""The GitHub workflows that `wheelyard init` writes. This repository's own come from the same templates."""

from __future__ import annotations

import importlib.metadata
import json
import re
from collections.abc import Sequence
from pathlib import Path

from wheelyard import __version__

_TEMPLATES = Path(__file__).with_name("templates")


def _optional(text: str, name: str, keep: bool) -> str:
    """Keep or drop the lines between `# <name>` and `# </name>`."""
    block = re.compile(rf"^ *# <{name}>\n(.*?)^ *# </{name}>\n", re.MULTILINE | re.DOTALL)
    return block.sub(lambda found: found[1] if keep else "", text)


def _yaml_word(word: str) -> str:
    plain = re.fullmatch(r"[a-z][\w./-]*", word) and word not in ("true", "false", "null", "yes", "no", "on")
    return word if plain else json.dumps(word)


def _own_requirement() -> str:
    """This very wheelyard: the commit that it was installed from, or else its version."""
    try:
        origin = json.loads(importlib.metadata.distribution("wheelyard").read_text("direct_url.json") or "{}")
    except importlib.metadata.PackageNotFoundError:
        origin = {}
    if (source := origin.get("vcs_info")) and not origin["url"].startswith("file:"):
        return f"wheelyard @ {source['vcs']}+{origin['url']}@{source['commit_id']}"
    return f"wheelyard=={__version__}"


def _sessions_job(text: str, name: str, sessions: Sequence[str]) -> str:
    """Fill in the optional job `name`, which runs each of `sessions`, or drop it if there are none."""
    if f"# <{name}>" not in text:
        return text
    text = _optional(text, name, keep=bool(sessions))
    return text.replace("[SESSIONS]", f"[{', '.join(map(_yaml_word, sessions))}]")


def workflow_files(
    nox: str = "nox", branch: str = "main", sessions: Sequence[str] = (), nightly_sessions: Sequence[str] = ()
) -> dict[str, str]:
    """The files by their path in a repository.

    `nox` is the command that starts nox; any but the default must install nox and wheelyard itself.
    `sessions` are further nox sessions that a pull request must pass, and `nightly_sessions` run each night.
    """
    files = {}
    for path in sorted(_TEMPLATES.rglob("*.yml")):
        text = _optional(path.read_text(encoding="utf-8"), "install", keep=nox == "nox")
        text = _sessions_job(text, "sessions", sessions)
        text = _sessions_job(text, "nightly-sessions", nightly_sessions)
        if sessions:
            text = text.replace("[style, plan,", "[style, sessions, plan,")
            text = text.replace("gate style plan", "gate style sessions plan")
        text = text.replace("branches: [main]", f"branches: [{_yaml_word(branch)}]")
        text = text.replace("REQUIREMENT: wheelyard", f"REQUIREMENT: {json.dumps(_own_requirement())}")
        text = re.sub(r"(?<!name: )nox -s ", lambda _: f"{nox} -s ", text)
        files[f".github/{path.relative_to(_TEMPLATES).as_posix()}"] = text
    return files
