"""`[tool.wheelyard.style]`."""

from __future__ import annotations

import re
from typing import Annotated

from wheelyard.config.table import Table, doc

_Words = tuple[str, ...] | None


class ToolSettings(Table, frozen=True):
    """A tool of the project's own, or the keys to replace in a built-in one."""

    files: Annotated[
        _Words, doc("Globs of the files that it reads. One with a `/` matches the path, any other the name.")
    ] = None
    exclude: Annotated[tuple[str, ...], doc("Files that this tool leaves alone, as in `.gitignore`.")] = ()
    check: Annotated[
        _Words, doc("A linter's command. File names are appended; any exit code but 0 is a failure.")
    ] = None
    format: Annotated[
        _Words,
        doc(
            "A command that reads a file on standard input and prints it corrected. "
            "`{file}` stands for the file's name."
        ),
    ] = None
    config: Annotated[
        _Words, doc("Names of its config files, whose content is part of the key of each cached result.")
    ] = None
    pypi: Annotated[_Words, doc("Python packages that provide it, each as `name==version`.")] = None
    conda: Annotated[_Words, doc("conda-forge packages that provide it, each as `name==version`.")] = None
    cache: Annotated[
        bool, doc("Remember the files that passed. Switch it off if one file's result depends on others.")
    ] = True

    def __post_init__(self) -> None:
        for key in ("files", "check", "format", "pypi", "conda"):
            words = getattr(self, key)
            if words is not None and not (words and words[0]):
                raise ValueError(f"`{key}` is empty; fill it in or leave it out")
            if any("\0" in word for word in words or ()):
                raise ValueError(f"`{key}` holds a NUL character")
        if self.pypi and self.conda:
            raise ValueError("a tool comes from `pypi` or from `conda`, not from both")
        for pin in self.pypi or self.conda or ():
            if not re.fullmatch(r"\w[\w.-]*(\[[\w,.-]+\])? *== *\w[\w.+!]*", pin):
                raise ValueError(f"`{pin}` is not an exact version; write it like `name==1.2.3`")


class StyleSettings(Table, frozen=True):
    exclude: Annotated[tuple[str, ...], doc("Files that no tool or check reads, as in `.gitignore`.")] = ()
    disable: Annotated[tuple[str, ...], doc("Names of tools and whole-repository checks to drop.")] = ()
    only_configured: Annotated[
        bool, doc("Run only the tools that have a config file in the repository, or a table under `tool`.")
    ] = False
    tool: Annotated[
        dict[str, ToolSettings], doc("Further tools, and changes to built-in ones, by name.")
    ] = {}
