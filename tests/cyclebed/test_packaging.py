"""A wheel holds all that the command needs, whether or not the checkout kept its symlinks."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = ("sim", "inputs", "models", "devices", "runtimes", "workloads", "reports")


@pytest.mark.parametrize("symlinks", [True, False])
def test_the_demo_runs_from_a_wheel(symlinks, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("cyclebed", *LAYERS):
        skipped = shutil.ignore_patterns(
            "__pycache__", *(() if symlinks else LAYERS if folder == "cyclebed" else ())
        )
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=skipped)
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
        names = set(wheel.namelist())

    shipped = [
        file
        for file in source.glob("[!b]*/**/*")
        if file.suffix in (".py", ".toml", ".jinja", ".css", ".js", ".json", ".csv")
    ]
    assert {
        f"cyclebed/{file.relative_to(source)}".replace("cyclebed/cyclebed/", "cyclebed/")
        for file in shipped
    } <= names
    assert {name.split("/")[0] for name in names if "dist-info" not in name} == {"cyclebed"}
    program = (
        "import cyclebed; cyclebed.run('bert-on-inf2', set={'duration': '1.1 s'}).save('.');"
        "print(cyclebed.sim.__file__)"
    )
    env = os.environ | {"PYTHONPATH": str(site)}
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=env, text=True
    )
    assert printed.startswith(str(site))
    assert (tmp_path / "report.html").exists()
