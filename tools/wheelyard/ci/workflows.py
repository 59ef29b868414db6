"""The GitHub workflows that `wheelyard init` writes. This repository's own come from the same templates."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

FOLDER = ".github/wheelyard"  # all of the set that GitHub does not need to find in `workflows`
NOXFILE = f"{FOLDER}/noxfile.py"
SETUP_ACTION = f"{FOLDER}/setup/action.yml"

_TEMPLATES = Path(__file__).with_name("templates")
_TOP = PurePosixPath()
_HEADER = "# Written by `wheelyard init`. `wheelyard init --update` writes it anew.\n"
_SESSIONS = '''\
"""The sessions that the workflows call, whatever the project's own noxfile.py holds."""

from pathlib import Path

from wheelyard.sessions import register

register(folder=Path(__file__).resolve().parents[2] / {package})
'''
# A wheel that is kept here must reach a clone whole, whatever the project's own rules say of wheels.
_GIT_RULES = {".gitignore": "!*.whl\n.nox/\n__pycache__/\n", ".gitattributes": "*.whl binary !filter\n"}


@dataclass(frozen=True)
class WorkflowOptions:
    # What pip installs wheelyard from. None is for wheelyard's own repository, whose `tools/nox` does that.
    requirement: str | None
    branch: str = "main"
    package: PurePosixPath = _TOP  # the folder with the settings, from the top of the repository
    tag: str = "v{version}"
    sessions: Sequence[str] = ()  # further nox sessions that a pull request must pass
    nightly_sessions: Sequence[str] = ()


def _optional(text: str, name: str, keep: bool) -> str:
    """Keep or drop the lines between `# <name>` and `# </name>`."""
    block = re.compile(rf"^ *# <{name}>\n(.*?)^ *# </{name}>\n", re.MULTILINE | re.DOTALL)
    return block.sub(lambda found: found[1] if keep else "", text)


def _yaml_word(word: str) -> str:
    plain = re.fullmatch(r"[a-z][\w./-]*", word) and word not in ("true", "false", "null", "yes", "no", "on")
    return word if plain else json.dumps(word, ensure_ascii=False)


def _yaml_list(words: Sequence[str]) -> str:
    return f"[{', '.join(map(_yaml_word, words))}]"


def _literal(name: str) -> str:
    """Return a filter of branches, tags or paths that matches only this name."""
    return re.sub(r"[*?+\[\]!\\]", r"\\\g<0>", name)


def _sessions_job(text: str, name: str, sessions: Sequence[str]) -> str:
    """Fill in the optional job `name`, which runs each of `sessions`, or drop it if there are none."""
    if f"# <{name}>" not in text:
        return text
    return _optional(text, name, keep=bool(sessions)).replace("[SESSIONS]", _yaml_list(sessions))


def _fill(template: str, options: WorkflowOptions) -> str:
    is_installed = options.requirement is not None
    text = _optional(template, "installed", keep=is_installed)
    text = _optional(text, "checkout", keep=not is_installed)
    text = _sessions_job(text, "sessions", options.sessions)
    text = _sessions_job(text, "nightly-sessions", options.nightly_sessions)
    if options.sessions:
        text = text.replace("elsewhere, merge]", "elsewhere, merge, sessions]")
        text = text.replace("gate plan", "gate sessions plan")

    nox = f"nox -f {NOXFILE}" if is_installed else "tools/nox"
    text = re.sub(r"(?<!name: )nox -s ", f"{nox} -s ", text)
    settings = ("wheelyard.lock", "wheelyard.toml", "pyproject.toml")
    image_inputs = [_literal(str(options.package / name)) for name in settings]
    image_inputs.append(SETUP_ACTION if is_installed else "docker/**")
    values = {
        "branches: [main]": f"branches: {_yaml_list([_literal(options.branch)])}",
        "[TAGS]": _yaml_list(["*".join(map(_literal, options.tag.split("{version}")))]),
        "[IMAGE_INPUTS]": _yaml_list(image_inputs),
        "REQUIREMENT: PIN": f"REQUIREMENT: {json.dumps(options.requirement)}",
    }
    for placeholder, value in values.items():
        text = text.replace(placeholder, value)
    return text


def package_of(noxfile: str) -> PurePosixPath | None:
    """Return the folder that a set's noxfile was written for."""
    found = re.search(r"""parents\[2\] / ("(?:[^"\\\n]|\\["\\])*"|'[^'\\\n]*')""", noxfile)
    return PurePosixPath(ast.literal_eval(found[1])) if found else None


def workflow_files(options: WorkflowOptions) -> dict[str, str]:
    """Return the files by their path in a repository."""
    files = {
        f".github/{path.relative_to(_TEMPLATES).as_posix()}": _fill(path.read_text(encoding="utf-8"), options)
        for path in sorted(_TEMPLATES.rglob("*.yml"))
    }
    if options.requirement is None:
        return files
    package = json.dumps(str(options.package), ensure_ascii=False)
    files[NOXFILE] = _SESSIONS.format(package=package)
    files |= {f"{FOLDER}/{name}": rules for name, rules in _GIT_RULES.items()}
    return {name: _HEADER + text for name, text in files.items()}
