"""The examples in the manual run, and its links lead somewhere."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest

import cyclebed
from cyclebed.devices import catalog
from cyclebed.reports.plots import figures
from cyclebed.runtimes import nrt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def text(page):
    return page.read_text(encoding="utf-8")


def blocks(language):
    return [
        pytest.param(code, id=f"{page.stem}-{index}")
        for page in PAGES
        if page.stem not in ("adding-a-device", "c-programs")  # test_plugin.py, test_c_manual.py
        for index, code in enumerate(re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL))
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_python(code, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    exec(code, {"__name__": "example"})
    assert not caplog.records


@pytest.mark.parametrize("code", blocks("sh"))
def test_commands(code, cli, monkeypatch):
    monkeypatch.setattr(figures, "of", lambda *_: [])  # plots are slow, and have their own tests
    for page in (page for page in PAGES if code in text(page)):
        for name, saved in re.findall(r"(?s)Save this as `(\S+)`:\s+```\w+\n(.*?)```", text(page)):
            Path(name).write_text(saved, encoding="utf-8")
    for line in code.splitlines():
        command, _, target = line.partition(" > ")
        done = cli(*shlex.split(command, comments=True)[1:])
        assert (done.status, done.err) == (0, ""), line
        if target:
            Path(target.split()[0]).write_text(done.out, encoding="utf-8")
    for shown in re.findall(rf"(?s){re.escape(code)}```\n```text\n(.*?)```", text(PAGES[0])):
        for line in shown.splitlines():
            assert " ".join(line.split()) in " ".join(done.out.split())


@pytest.mark.parametrize("code", blocks("toml"))
def test_scenarios_and_machine_files(code, tmp_path):
    (file := tmp_path / "example.toml").write_text(code, encoding="utf-8")
    if "extends" in tomllib.loads(code):
        assert catalog.load(file).description == tomllib.loads(code)["description"]
    else:
        assert all(each["completed"] for each in cyclebed.run(file).summary["workloads"].values())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            assert anchor in [
                h.lower().replace(" ", "-") for h in re.findall(r"(?m)^#+ (.*)", text(path))
            ]


def test_the_readmes_sweep_is_the_first_lessons():
    (command,) = re.findall("cyclebed sweep .*", text(PAGES[0]))
    assert command in text(ROOT / "docs" / "lessons" / "latency-knee.md")


def test_the_manual_lists_every_function_of_the_runtime():
    page = text(ROOT / "docs" / "nrt.md")
    for name in nrt.__all__:
        if name.startswith(("nrt_", "nrta_")) and not name.endswith("_t"):
            stem = (
                name.partition("_")[2]
                .replace("total_nc", "total_vnc")
                .replace("visible_nc", "visible_vnc")
            )
            assert f"`{stem}`" in page or f"`{stem.removeprefix('tensor_')}`" in page, name
