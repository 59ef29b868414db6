from subjects import lay_out
from wheelyard.cli.main import main

OURS = [f"objects/{'a' * 40}/a.whl", f"results/install/{'b' * 40}.json", f"locks/{'c' * 16}"]
USERS = ["work/thesis/one.tex", "results/test/metrics.json", "objects/chair.obj", "written/letter.txt"]
USERS += [
    "conda/envs/ml/x",
    "test-data/a.csv",
    "style/site.css",
    "uv/archive-v0/x",
    "ccache/0/x",
    "other/keep",
]


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()} - {
        "in-use.lock"
    }


def test_a_prune_removes_only_what_wheelyard_wrote(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELYARD_CACHE_DIR", str(lay_out(tmp_path, dict.fromkeys(OURS + USERS, "{}"))))
    for words in ([], ["--all"]):
        assert main(["cache", "prune", *words]) == 0
        assert files_in(tmp_path) == set(USERS)


def test_a_folder_of_its_own_is_emptied(tmp_path, monkeypatch):
    lay_out(tmp_path, dict.fromkeys([*OURS, "uv/archive-v0/x", "ccache/0/x"], "{}"))
    monkeypatch.setenv("WHEELYARD_CACHE_DIR", str(tmp_path))
    assert main(["cache", "prune", "--all"]) == 0
    assert files_in(tmp_path) == set()
