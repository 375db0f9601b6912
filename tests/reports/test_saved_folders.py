"""A saved result is drawn again, stays whole, and holds names only as text."""

import csv
import errno
import os
from pathlib import Path

import pytest

import cyclebed
from cyclebed import InputError
from cyclebed.reports import folder, tables
from tests.cyclebed.conftest import cli as cli
from tests.reports.runs import HOSTILE, TEN_MS, poisson, scenario

SUMMARY = '{\n "format": 1,\n "generator": "cyclebed 1",\n "seed": %d\n}'
EARLIER = {"result.json": SUMMARY % 1, "utilization.csv": "resource,kind,utilization\n"}
LATER = {"result.json": SUMMARY % 2, "requests.csv": "workload,id,machine,arrival_s,\n"}


def contents(path):
    return {file.name: file.read_text(encoding="utf-8") for file in Path(path).iterdir()}


@pytest.fixture(scope="module")
def hostile():
    made = scenario({"duration": "1 s", "name": HOSTILE}, model=TEN_MS, arrivals=poisson(100))
    return cyclebed.run(made | {"workloads": {HOSTILE: made["workloads"]["w"]}})


def test_report_draws_the_same_bytes_again_and_touches_nothing_else(cli, hostile):
    profile = cyclebed.profile({"macs": 1e6, "params": 1e6}, on="inf2.xlarge")
    for result in (hostile, profile, cyclebed.compare(hostile, hostile)):
        before = contents(result.save("out"))
        Path("out/report.html").unlink()
        assert cli("report", "out").status == 0
        assert contents("out") == before


def test_names_stay_text_everywhere(cli, hostile):
    files = contents(hostile.save("out", trace=True))
    shown = cli("report", "out").out
    assert "[red]\\x1b[2J\\u202e" in shown
    for text in (shown, *files.values()):
        assert not {"\x1b", "\u202e"} & set(text)
    assert "<img" not in files["report.html"]
    assert list(csv.reader(files["requests.csv"].splitlines()))[1][0].startswith("'=1+1")
    assert hostile.requests.workload[0] == HOSTILE


@pytest.mark.parametrize("cell", ["=A1", "+cmd|x", "-2+3", "@SUM(1)", " =1", "\t=1", "-5", "a=b"])
def test_only_what_a_spreadsheet_would_run_is_marked(cell):
    assert tables._cell(cell).startswith("'") == (cell not in ("-5", "a=b"))


def test_report_explains_a_folder_that_it_cannot_draw(cli, hostile):
    charts = hostile.save("out") / "report.json"
    for text, reason in [
        ('{"generator":"cyclebed","format":99}', "format"),
        ('{"generator":"cyclebed","format":1}', "damaged"),
    ]:
        charts.write_text(text)
        done = cli("report", "out")
        assert (done.status, reason in done.err) == (2, True)
    charts.unlink()
    assert cli("report", "out").status == 0
    assert "has no plots" in contents("out")["report.html"]


@pytest.mark.parametrize("step", range(4))
def test_an_interrupt_at_any_move_leaves_the_earlier_result(tmp_path, monkeypatch, step):
    folder.write(tmp_path, EARLIER)
    moves, replace = iter(range(100)), Path.replace

    def interrupted(source, target):
        replace(source, target)
        if next(moves) == step:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        folder.write(tmp_path, LATER)
    assert contents(tmp_path) == EARLIER


def test_a_full_disk_leaves_the_earlier_result(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    folder.write(tmp_path, EARLIER)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        folder.write(tmp_path, LATER)
    assert contents(tmp_path) == EARLIER


def test_files_that_only_look_like_ours_are_kept(tmp_path):
    mine = {"table.csv": "row,growth\n1,2\n", "trace.json": '{"about": {"generator": "cyclebed"}}'}
    for name, text in mine.items():
        (tmp_path / name).write_text(text)
    folder.write(tmp_path, EARLIER)
    folder.write(tmp_path, LATER)
    assert contents(tmp_path) == mine | LATER
