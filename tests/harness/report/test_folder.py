import pytest

from wheelyard.base.errors import UsageError
from wheelyard.cli.main import main
from wheelyard.report.folder import claim_output_folder


@pytest.mark.parametrize("command", [["run", "--draft"], ["build"], ["pytest"], ["merge", "."]])
def test_a_second_run_is_refused_and_touches_nothing(tmp_path, monkeypatch, capsys, command):
    monkeypatch.chdir(tmp_path)
    out = tmp_path / "out"
    with claim_output_folder(out):
        (out / "report.json").write_text('{"format": 2, "ok": true}')
        assert main([*command, "--out", str(out)]) == 2
        assert (out / "report.json").exists()
    assert "another wheelyard run is writing to" in capsys.readouterr().err


def test_the_directory_is_free_again_after_an_error(tmp_path):
    with (
        pytest.raises(UsageError, match="another"),
        claim_output_folder(tmp_path),
        claim_output_folder(tmp_path),
    ):
        pass
    with claim_output_folder(tmp_path):
        assert (tmp_path / ".gitignore").exists()
