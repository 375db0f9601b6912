"""A small scenario of each kind of workload."""

from tests.reports.runs import TEN_MS, poisson, scenario


def _on(machine, top=(), **workload):
    return scenario({"machines": {"fleet": {"type": machine}}, **dict(top)}, **workload)


INFERENCE = scenario(model=TEN_MS, arrivals=poisson(100), timeout="1 s", slo={"max": "1 s"})
LLM = scenario(
    kind="llm", model="gpt2", max_batch=4, input_tokens=64, output_tokens=8, arrivals=poisson(20)
)
CAMERA = _on(
    "axis-q1656", {"duration": "2 s"},
    kind="camera", model="resnet18", fps=120, resolution="1920x1080",
)  # fmt: skip
TRANSCODE = _on(
    "vt1.3xlarge", {"duration": "1 h"},
    kind="transcode", arrivals=poisson(0.1), session="2 min", slo={"rejected": "50%"},
    mix=[{"name": "HD", "input": "1080p60", "outputs": ["720p60"]}],
)  # fmt: skip
