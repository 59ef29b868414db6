"""With default settings, no credential and no untracked file leaves the machine."""

import gzip
import io
import sys
import tarfile
import zipfile

PRIVATE = "invented-private-value-123"
NETWORK_TEST = """
import os, pathlib, socket
def test_no_login():
    files = [path for path in pathlib.Path("..").glob("network/*") if path.is_file()]
    texts = [*os.environ.values(), *map(pathlib.Path.read_text, files)]
    assert not [text for text in texts if "-private-" in text]
def test_lookup():
    if socket.if_nameindex() == [(1, "lo")]:
        socket.getaddrinfo("files.invalid", 80)
"""


def everything_in(content):
    if content.startswith(b"\x1f\x8b"):
        with tarfile.open(fileobj=gzip.open(io.BytesIO(content)), mode="r|") as archive:
            return b"".join(
                everything_in(archive.extractfile(each).read()) for each in archive if each.isfile()
            )
    if content.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return b"".join(map(archive.read, archive.namelist()))
    return content


def holders(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return [path.name for path in files if PRIVATE.encode() in everything_in(path.read_bytes())]


def test_tests_have_no_network_and_with_one_they_get_no_login(pebble, tmp_path):
    (tmp_path / "netrc").write_text(f"machine files.invalid login me password {PRIVATE}\n")
    logins = {"NETRC": str(tmp_path / "netrc"), "UV_INDEX_OWN_PASSWORD": PRIVATE}
    project = pebble().write("tests/test_network.py", NETWORK_TEST)
    ran = project.run(env=logins, expect=1)
    assert "3 passed, 1 failed" in ran.output and "Set `test.network = true`" in ran.output
    assert project.settings("test.network = true").run(env=logins).target["outcome"] == "proven"

    named = project.settings('test.network = true\nsecrets = ["NETRC"]').run(env=logins, expect=1)
    assert "test_no_login" in named.target["detail"] and holders(named.out) == []


def test_a_secret_in_the_wheel_fails_it_and_is_neither_delivered_nor_stored(pebble, tmp_path):
    project = pebble().settings('secrets = ["TOKEN"]\nstore = { url = "../store", write = true }')
    record = "import os, sys\nif 'bdist_wheel' in sys.argv:\n"
    record += "    open('pebble/info.py', 'w').write(repr(os.environ['TOKEN']))\nfrom setuptools"
    project.edit("setup.py", "from setuptools", record).commit()
    assert project.run("build", env={"TOKEN": ""}).target["outcome"] == "built"
    ran = project.run("build", env={"TOKEN": PRIVATE}, expect=1)
    assert "pebble/info.py in pebble-1.0" in ran.target["detail"] and "secret TOKEN" in ran.output
    assert holders(ran.out) == holders(tmp_path / "store") == []


def test_an_untracked_file_reaches_the_store_and_a_kit_only_if_the_settings_name_it(pebble, tmp_path):
    project = pebble().settings('store = { url = "../store", write = true }')
    project.write("MANIFEST.in", "graft pebble\ngraft tests\n").commit()
    project.write("tests/.env", PRIVATE).write("tests/test_new.py", "def test_new(): pass\n")
    (tmp_path / "kits").mkdir()
    packed = project.run("kit", "--out", "../kits/kit.pyz")
    assert "git does not track tests/.env" in packed.output and "out of the kit" in packed.output
    assert holders(project.folder / "wheelyard-out") == ["pebble-1.0.tar.gz"]
    assert holders(tmp_path / "store") == holders(tmp_path / "kits") == []
    ran = project.run("../kits/kit.pyz", "--out", "../tested", program=[sys.executable])
    assert ran.target["outcome"] == "partial" and "tests/test_new.py" in ran.claim("suite")

    project.write("pebble/local.py", f"{PRIVATE!r}")
    assert (
        "the wheel holds pebble/local.py" in project.run("kit", "--out", "../kits/kit.pyz", expect=1).output
    )
    named = {"WHEELYARD_BUILD_FILES": "pebble/local.py,tests/.env,tests/test_new.py"}
    project.run("kit", "--out", "../kits/kit.pyz", env=named)
    assert holders(tmp_path / "kits") == ["kit.pyz"] and holders(tmp_path / "store")


def test_mesons_sdist_holds_edits_and_no_untracked_file(pebble):
    project = pebble("meson-python")
    project.commit()
    ran = project.write(".env", PRIVATE).write("pebble/answer.h", "#define ANSWER 7\n").run("build")
    assert holders(ran.out) == [] and "so the sdist lacks .env" in ran.output
    assert b"ANSWER 7" in everything_in((ran.out / ran.target["sdist"]["path"]).read_bytes())
