"""A stored pass never outlives what it rested on."""

import uuid
import zipfile


def publish(folder, name, version, code):
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        info = f"{name}-{version}.dist-info"
        archive.writestr("helper.py", code)
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")


def test_a_new_wheel_is_checked_with_the_newest_requirements(pebble, tmp_path):
    links, name = tmp_path / "links", f"helper_{uuid.uuid4().hex}"
    links.mkdir()
    project = pebble().edit("pyproject.toml", '"1.0"\n', f'"1.0"\ndependencies = ["{name}"]\n')
    project.edit("pebble/__init__.py", "from", "from helper import old\nfrom").commit()
    project.env["PIP_FIND_LINKS"] = str(links)
    publish(links, name, "1.0", "old = 1")
    project.run()
    publish(links, name, "2.0", "new = 1")
    assert project.run().ran == []

    project.edit("pyproject.toml", '"1.0"', '"1.1"').commit()
    offline = project.run("run", "--with", "offline")
    assert offline.target["evidence"]["old_requirements"]
    refused = project.run("release", "stage", "wheelyard-out", "--out", "../staged", expect=1)
    assert "`release` profile" in refused.output
    assert "cannot import name 'old'" in project.run(expect=1).claim("stands-alone")
