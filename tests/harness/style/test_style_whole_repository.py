import pytest

CONFLICT = f"a\n{'<' * 7} HEAD\nb\n{'=' * 7}\nc\n{'>' * 7} topic\n"


@pytest.mark.parametrize(
    "names", [("Notes", "notes"), ("Docs/a", "docs/b"), ("Docs", "docs/b"), ("caf\u00e9", "cafe\u0301")]
)
def test_paths_that_differ_only_by_case(repository, names):
    repository.commit(dict.fromkeys(names, ""))
    printed = repository.style("--base=HEAD", code=1)
    assert [finding[3] for finding in printed.findings] == ["case-conflicts"]
    (repository.root / names[0]).rename("other")
    repository.style()


@pytest.mark.parametrize("other_files", [0, 600])
def test_conflict_markers_are_found_in_changed_and_unchanged_files(repository, other_files):
    repository.write({f"many/{number}": "" for number in range(other_files)})
    repository.commit({"old.txt": CONFLICT, "title.rst": "Heading\n=======\n", "binary": f"\0\n{CONFLICT}"})
    repository.write({"new.txt": CONFLICT.replace("\n", "\r\n")})
    expected = [(name, line, 1, "conflict-markers") for name in ("new.txt", "old.txt") for line in (2, 6)]
    assert repository.style("--base=HEAD", code=1).findings == expected
    repository.write({"wheelyard.toml": 'style.tool.conflict-markers.exclude = ["*.txt"]\n'})
    repository.style()


LIVE = """\
[a](../LICENSE) [b](/LICENSE#L1) [c](<with space.txt>) [d](with%20space.txt?raw=1 "title") [e](.) [f](..)
[g](https://example.com/missing) [h](mailto:a@example.com) [i](#anchor) [j](//example.com) [k]()
[l](../../../issues) [m](paren(1).txt) [n](../docs/) `[code](missing)` \\[escaped](missing) note[^1]

```
[fenced](missing)
```

    [indented](missing)

<!-- [comment](missing) <a href="missing"> -->

[^1]: Footnote
"""


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_links(repository, start, newline):
    repository.write({"docs/with space.txt": "", "docs/paren(1).txt": "", "docs/live.md": LIVE})
    repository.write({"docs/built.txt": "", ".gitignore": "built.txt\n"})
    repository.style()
    dead = [
        "# See [a](gone.md)",
        "![b](gone.png) and",
        "[two",
        "lines](../license)",
        "",
        "| [c][ref] | [d](built.txt) |",
        "|---|---|",
        "",
        '<img src="gone.svg"> [e](../../outside)',
        "",
        "[ref]: gone.txt",
    ]
    repository.write({"docs/dead.md": start + newline.join(dead)})
    places = [finding[1:3] for finding in repository.style(code=1).findings]
    assert places == [(1, 11), (2, 6), (4, 8), (6, 1), (6, 18), (9, 11), (9, 26)]


def test_deleting_a_file_breaks_the_links_of_unchanged_ones(repository):
    repository.commit({"README.md": "[a](guide.md)\n", "guide.md": ""})
    repository.style()
    (repository.root / "guide.md").unlink()
    assert repository.style("--base=HEAD", code=1).findings == [("README.md", 1, 5, "dead-links")]


@pytest.mark.parametrize("name", ["LICENCE.md", "LICENSE-MIT", "COPYING", "LICENSES/MIT.txt", "UNLICENSE"])
def test_a_licence_file_is_needed(repository, name):
    repository.write({"LICENSE": "", "license_check.py": "x = 1\n", "sub/LICENSE": "Text."})
    assert repository.style(code=1).tools == {"licence"}
    repository.write({name: "Text."})
    repository.style()
