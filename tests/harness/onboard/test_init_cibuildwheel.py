import json

import pytest

FILES = dict.fromkeys(["tests/test_a.py", "tests/unit/test_b.py", "tools/check.sh", "data/x"], "")
FILES["dev.txt"] = "hypothesis"


def convert(subject, table):
    return subject.init(f"[tool.cibuildwheel]\n{table}", FILES).settings()


def test_a_whole_table(subject):
    settings = convert(
        subject,
        """
        build = "cp3{10..13}-* pp311-*"
        skip = ["cp311-*", "*-musllinux*", "cp312-win*"]
        environment = 'FAST=1 CFLAGS="-O2 -g" WHERE=$(pwd) PIP_ONLY_BINARY=:all: CC=clang'
        test-environment = { FAST = "0" }
        config-settings = "setup-args=-Da=1 setup-args=-Db=2 x=y"
        build-frontend = { name = "build", args = ["--no-isolation"] }
        before-build = ["pip install -U 'cython>=3' ninja", "bash {project}/tools/check.sh", "curl -O $URL"]
        before-test = "python -m pip install -r {project}/dev.txt"
        test-requires = "pytest numpy>=2"
        test-extras = "plot,io"
        test-groups = ["test"]
        test-sources = ["tests", "data", "gone"]
        test-command = "pytest -v -n 2 -m 'not slow' {package}/tests"
        archs = ["aarch64"]
        made-up = 1
        linux.before-all = "apt-get update && apt-get install -y libfoo-dev && yum install -y bar-devel"
        macos.before-all = "brew install foo"
        """,
    )
    build, test = settings.build, settings.test
    assert settings.python == ("3.10", "3.12", "3.13")
    assert (build.env, test.env) == ({"FAST": "1", "CFLAGS": "-O2 -g"}, {"FAST": "0", "CFLAGS": "-O2 -g"})
    assert build.config_settings == {"setup-args": ("-Da=1", "-Db=2"), "x": "y"}
    assert (build.requires, build.system) == (("cython>=3", "ninja"), ("libfoo-dev",))
    assert build.before == ("bash ./tools/check.sh",) and not build.network and not build.isolation
    assert (test.requires, test.extras) == (("hypothesis", "pytest", "numpy>=2"), ("plot", "io"))
    assert (test.paths, test.files, test.groups) == (("tests",), ("data",), ("test",))
    assert (test.args, test.workers) == (("-m", "not slow"), 2)
    named = [
        "WHERE=$(pwd)",
        "PIP_ONLY_BINARY",
        "CC is",
        "`curl -O $URL` downloads",
        "bar-devel",
        "no gone",
        ".made-up",
    ]
    assert all(words in subject.left_out for words in named)
    assert subject.left_out.count("\n") == len(named)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python -m pytest {project}/tests/unit", {"paths": ("tests/unit",), "files": ("tests",)}),
        ("pytest --pyargs demo", {"paths": (), "args": ("--pyargs", "demo")}),
        ("pytest {project}", {"paths": ("tests",), "args": ()}),
        ("pytest -k data {project}/tests", {"paths": ("tests",), "args": ("-k", "data")}),
        (
            ["python -c \"import demo; print('a && b')\"", "pytest {project}/tests"],
            {"before": ("python -c \"import demo; print('a && b')\"",), "command": None},
        ),
        ("bash {project}/tools/check.sh", {"command": "bash ./tools/check.sh", "files": ("tools/check.sh",)}),
        ("cd {project}/tests && pytest", {"command": "cd ./tests && pytest", "files": ("tests",)}),
        ("python -m unittest discover -s tests", {"files": ("tests",)}),
        ("pytest {project}/tests | tee log", {"command": "pytest ./tests | tee log"}),
    ],
)
def test_test_commands(subject, command, expected):
    test = convert(subject, f"test-command = {json.dumps(command)}").test
    assert {key: getattr(test, key) for key in expected} == expected


def test_overrides_apply_only_where_they_hold_for_every_linux_build(subject):
    settings = convert(
        subject,
        """
        test-requires = ["a"]
        [[tool.cibuildwheel.overrides]]
        select = "*-manylinux*"
        inherit.test-requires = "append"
        test-requires = ["b"]
        [[tool.cibuildwheel.overrides]]
        select = "cp310-*"
        test-requires = ["c"]
        [[tool.cibuildwheel.overrides]]
        select = "*-win*"
        test-requires = ["d"]
        """,
    )
    assert settings.test.requires == ("a", "b")
    assert "Python 3.10 only" in subject.left_out and "overrides[2]" in subject.left_out


@pytest.mark.parametrize(
    "line",
    [
        "environment = 5",
        "environment = 'A=\"open'",
        "test-requires = ['--pre', 'numpy']",
        "before-build = 'pip install -e .'",
        "before-test = 'yum install -y x'",
        "config-settings.a.b = 1",
        "test-command = 'abi3audit {wheel}'",
        "manylinux-x86_64-image = 'manylinux2014'",
        "overrides = 3",
    ],
)
def test_what_cannot_be_converted_is_named(subject, line):
    convert(subject, line)
    assert f"tool.cibuildwheel.{line.split()[0].partition('.')[0]}" in subject.left_out


def test_awkward_text_survives(subject):
    value = "a\"b'c\\d\ne\u00e9\U0001f600\x1b"
    settings = convert(subject, f"environment.A = {json.dumps(value, ensure_ascii=False)}")
    assert settings.build.env == {"A": value}
