import pytest

from wheelyard.cli.main import main
from wheelyard.config.load import load_project
from wheelyard.plan.targets import select_targets

HEAD = '[project]\nname = "demo"\nversion = "1.0"\n'


class Subject:
    """A project that `init` is run in."""

    def __init__(self, root, capsys):
        self.root = root
        self._capsys = capsys
        self.output = ""

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def init(self, more_pyproject="", files=(), flags=(), exits=0):
        if more_pyproject is not None:
            self.write({"pyproject.toml": HEAD + more_pyproject})
        self.write(dict(files))
        code = main(["init", *flags])
        self.output = "".join(self._capsys.readouterr())
        assert code == exits, self.output
        return self

    def snapshot(self):
        return {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}

    def targets(self, *names):
        return select_targets(load_project(self.root), names)

    def settings(self, *names):
        return self.targets(*names)[0].settings

    @property
    def left_out(self):
        return self.output.partition("Not carried over:")[2].partition("\n\n")[0]


@pytest.fixture
def subject(tmp_path, monkeypatch, capsys):
    root = tmp_path / "my projé"
    root.mkdir()
    monkeypatch.chdir(root)
    monkeypatch.setenv("WHEELYARD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    return Subject(root, capsys)
