from types import SimpleNamespace

import pytest

from cyclebed.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run the command in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as exited:
            main(list(arguments))
        out, err = capsys.readouterr()
        return SimpleNamespace(status=exited.value.code, out=out, err=err)

    return run
