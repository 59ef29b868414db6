"""Findings that users can set aside, and those that are harmless by themselves."""

import json

import pytest

from wheel_maker import make_wheel
from wheelyard.cli.main import main
from wheelyard.gpu.archs import parse_archs


def rules(audit):
    return [finding.rule for finding in audit.findings]


def test_a_waiver_covers_its_path_only_and_is_shown(compilers, tmp_path, capsys):
    library = compilers.c(needs=("libtbb.so.12",))
    wheel = str(make_wheel(tmp_path, {"demo/tbb.so": library, "demo/core.so": library}))
    assert main(["audit", wheel, "--waive", "missing-library:demo/tbb*=an optional layer"]) == 1
    assert "WAIVED demo/tbb.so" in capsys.readouterr().out
    assert main(["audit", wheel, "--json", "--waive", "stands-alone=optional", "--waive", "size=old"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [each["reason"] for each in report["wheels"][0]["waived"]] == ["optional", "optional"]
    assert report["notes"] == ["The waiver of `size` matched nothing."]


@pytest.mark.parametrize(("waiver", "words"), [("size", "needs a reason"), ("sise=x", "did you mean `size`")])
def test_a_bad_waiver_is_refused(capsys, waiver, words):
    assert main(["audit", "a.whl", "--waive", waiver]) == 2
    assert words in capsys.readouterr().err


def test_a_macos_rpath_that_no_load_uses_is_a_note(compilers, audit):
    library = compilers.darwin("arm64", "11.0", "-rpath", "/Users/builder/lib")
    found = audit({"demo/a.dylib": library}, tag="py3-none-macosx_11_0_arm64")
    assert found.ok and any("/Users/builder/lib" in note for note in found.notes)


@pytest.mark.parametrize(
    ("module", "found"), [("demo.cli", []), ("demo.gone", ["entry-point"]), ("other.cli", [])]
)
def test_an_entry_points_module_must_be_in_the_wheel(compilers, audit, module, found):
    points = f"[console_scripts]\ndemo = {module}:main\n".encode()
    files = {"demo/__init__.py": b"", "demo/cli.py": b"", "demo/a.so": compilers.c()}
    assert rules(audit(files | {"demo-1.0.dist-info/entry_points.txt": points})) == found


@pytest.mark.parametrize(
    ("tag", "found"),
    [("cp311-cp311", ["tags"]), ("cp313-abi3", ["tags"]), ("cp310-abi3", []), ("py3-none", [])],
)
def test_the_targets_python_must_be_able_to_install_it(compilers, audit, tag, found):
    assert (
        rules(audit({"demo/a.so": compilers.c()}, tag=f"{tag}-manylinux_2_28_x86_64", python="3.12")) == found
    )


@pytest.mark.parametrize(
    ("built", "found"), [("gfx90a:xnack+", ["missing-arch"]), ("gfx90a:xnack+ gfx90a:xnack-", [])]
)
def test_one_mode_of_a_processor_does_not_keep_a_promise_of_it(compilers, audit, built, found):
    assert (
        rules(audit({"demo/k.so": compilers.hip(built)}, vendor="rocm", archs=parse_archs(["gfx90a"])))
        == found
    )
