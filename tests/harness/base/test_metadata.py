import zipfile

import pytest

from wheelyard.base.metadata import read_wheel_metadata

LINUX = {"sys_platform": "linux", "python_version": "3.12"}
METADATA = """\
Name: My.Pkg
Version: 1.0
Provides-Extra: Test
Provides-Extra: io
Provides-Extra: docs
Project-URL: Source Code, https://example.com/pkg
Requires-Dist: numpy
Requires-Dist: tomli; python_version < "3.11"
Requires-Dist: my-pkg[IO]; extra == 'test'
Requires-Dist: sphinx; extra == 'docs'
Requires-Dist: h5py[mpi] >=3 ; sys_platform == 'linux' and "io" == extra
Requires-Dist: pywin32; sys_platform == 'win32' and extra == 'io'
Requires-Dist: my_pkg[test]; extra == 'io'
Requires-Dist: either; extra == 'docs' or python_version == '3.12'

Requires-Dist: prose
"""


@pytest.fixture(params=["\n", "\r\n"], ids=["lf", "crlf"])
def metadata(request, tmp_path):
    with zipfile.ZipFile(tmp_path / "pkg.whl", "w") as archive:
        archive.writestr("pkg-1.dist-info/METADATA", METADATA.replace("\n", request.param))
        archive.writestr("pkg/vendored-2.dist-info/METADATA", "Name: vendored\n")
        for name in ("pkg/__init__.py", "_fast.cpython-311-x86_64-linux-gnu.so", "other.libs/libx-1.so"):
            archive.writestr(name, "")
    return read_wheel_metadata(tmp_path / "pkg.whl")


def test_a_wheel_says_what_it_installs(metadata):
    assert (metadata.name, metadata.modules, metadata.extras) == (
        "My.Pkg",
        ("_fast", "pkg"),
        ("test", "io", "docs"),
    )
    assert metadata.repository == "https://example.com/pkg"


def test_markers_see_the_targets_python_and_not_this_one(metadata):
    assert metadata.requirements([], LINUX) == ["numpy", "either"]
    assert metadata.requirements([], LINUX | {"python_version": "3.10"}) == ["numpy", "tomli"]


def test_extras_bring_each_others_requirements_and_never_the_package_itself(metadata):
    assert metadata.requirements(["TEST"], LINUX) == ["numpy", "either", "h5py[mpi]>=3"]
