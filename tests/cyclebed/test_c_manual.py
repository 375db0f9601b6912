"""What the manual says to do with a C program works in a shell."""

import json
import re
import subprocess
import sys

from tests.cyclebed.test_docs import ROOT, text
from tests.programs.building import SUPPORTED


@SUPPORTED
def test_the_commands_of_the_page_and_the_readme(tmp_path):
    page = text(ROOT / "docs/c-programs.md")
    script = "".join(re.findall(r"(?s)```bash\n(.*?)```", page))
    (shown,) = re.findall(r"(?s)```bash\n(cyclebed examples .*?)```", text(ROOT / "README.md"))
    assert shown in script
    (tmp_path / "server.toml").write_text(re.search(r"(?s)```toml\n(.*?)```", page)[1])
    function = f'cyclebed() {{ "{sys.executable}" -m cyclebed "$@"; }}\n'
    done = subprocess.run(["sh", "-ec", function + script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"200 requests on 2 cores" in done.stdout
    summary = json.loads((tmp_path / "run/result.json").read_text())
    assert summary["workloads"]["program"]["completed"] == 200
