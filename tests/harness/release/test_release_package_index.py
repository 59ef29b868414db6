import itertools
import socket
from pathlib import Path

import pytest

from release_samples import release, snapshot, staged
from release_servers import Tripwire, pip_install, pypiserver, serving, static_site

PASSWORD = "an-index-password"


@pytest.fixture(scope="module", params=["sha256", "md5"])
def server(request, tmp_path_factory):
    """pypiserver behind a login. With MD5 links, telling files apart takes a download."""
    home = tmp_path_factory.mktemp("index")
    guarded = "update" if request.param == "sha256" else "update,list,download"
    with pypiserver(home, PASSWORD, "--hash-algo", request.param, "-a", guarded) as port:
        tripwire = Tripwire(port)
        with serving(tripwire) as address:
            yield address, home / "packages", tripwire


@pytest.fixture(autouse=True)
def _login(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TWINE_USERNAME", "tester")
    monkeypatch.setenv("TWINE_PASSWORD", PASSWORD)


def empty(packages):
    for path in packages.iterdir():
        path.unlink()


@pytest.fixture
def index(server):
    empty(server[1])
    return server


def distributions(folder):
    return {path.name: path.read_bytes() for path in folder.glob("tiny*")}


def test_an_upload_happens_once_and_other_bytes_are_refused(tmp_path, index, capsys):
    address, packages, tripwire = index
    folder = staged(tmp_path)
    assert release("publish", folder, "--to", address, "--only", "cuda12") == 0
    assert list(distributions(packages)) == ["tiny-1.0+cuda12-py3-none-any.whl"]
    assert release("publish", folder, "--to", address) == 0
    assert distributions(packages) == distributions(folder)
    before, writes = snapshot(packages), tripwire.writes
    assert release("publish", folder, "--to", address) == 0
    assert release("publish", staged(tmp_path, salt="x"), "--to", address) == 1
    printed = "".join(capsys.readouterr())
    assert "different contents" in printed and PASSWORD not in printed
    assert (snapshot(packages), tripwire.writes) == (before, writes)
    simple = f"{address.replace('//', f'//tester:{PASSWORD}@')}/simple/"
    assert pip_install(tmp_path / "a", "-i", simple, "tiny==1.0+cpu") == "1.0+cpu"


def test_credentials_come_from_twines_places_and_are_never_printed(tmp_path, index, monkeypatch, capsys):
    address, packages, _ = index
    folder = staged(tmp_path)
    monkeypatch.setenv("TWINE_PASSWORD", f"not-{PASSWORD}")
    assert release("publish", folder, "--to", address) == 1
    assert "Check the credentials" in (wrong := "".join(capsys.readouterr())) and PASSWORD not in wrong
    monkeypatch.delenv("TWINE_PASSWORD")
    assert release("publish", folder, "--to", "site", "--to", address) == 3
    assert "no credentials" in capsys.readouterr().err and not Path("site").exists()
    (tmp_path / ".pypirc").write_text(
        f"[distutils]\nindex-servers = ours\n[ours]\nrepository = {address}\npassword = {PASSWORD}\n"
    )
    assert release("publish", folder, "--to", "pypi://ours") == 0
    assert distributions(packages) == distributions(folder)


def test_a_dry_run_tries_the_login_and_a_wrong_one_stops_every_destination(tmp_path, index, monkeypatch):
    address, packages, _ = index
    words = ["publish", staged(tmp_path), "--to", "site", "--to", address]
    assert release(*words, "--dry-run") == 0
    monkeypatch.setenv("TWINE_PASSWORD", f"not-{PASSWORD}")
    assert release(*words, "--dry-run") == release(*words) == 1
    monkeypatch.delenv("TWINE_PASSWORD")
    assert release(*words, "--dry-run") == 3
    assert not distributions(packages) and not Path("site").exists()


def test_a_refusal_is_told_in_the_servers_own_words(tmp_path, index, capsys):
    address, _, _ = index
    folder = staged(tmp_path)
    assert release("publish", folder, "--to", address) == 0
    (tmp_path / "empty").mkdir()
    with static_site(tmp_path / "empty") as knows_nothing:
        assert release("publish", folder, "--to", address, "--simple", knows_nothing) == 1
    assert "tiny-1.0+cpu-py3-none-any.whl' already exists!" in capsys.readouterr().err


def test_a_kill_during_any_upload_is_completed_by_a_rerun(tmp_path, index, launcher):
    address, packages, tripwire = index
    folder = staged(tmp_path)
    words = ["publish", folder, "--to", address]
    for moment in itertools.count(1):
        if not launcher.is_killed(words, moment, tripwire):
            break
        assert distributions(packages).items() <= distributions(folder).items()
        assert release(*words) == 0
        assert distributions(packages) == distributions(folder)
        empty(packages)
    assert moment == 2 * (len(distributions(folder)) + 1) + 1  # the login is checked with a request too


@pytest.mark.parametrize("name", ["pypi", "testpypi", "pypi://"])
def test_a_local_version_bound_for_pypi_is_refused_before_any_request(tmp_path, monkeypatch, capsys, name):
    def forbidden(*_, **__):
        pytest.fail("the network was used")

    monkeypatch.setattr(socket, "getaddrinfo", forbidden)
    monkeypatch.setattr(socket.socket, "connect", forbidden)
    assert release("publish", staged(tmp_path), "--to", "site", "--to", name) == 1
    assert "local versions" in capsys.readouterr().err and not Path("site").exists()


def test_an_index_that_does_not_answer_is_an_unusable_environment(tmp_path, capsys):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        assert (
            release("publish", staged(tmp_path), "--to", f"http://127.0.0.1:{reserved.getsockname()[1]}") == 3
        )
    assert "cannot reach" in capsys.readouterr().err
