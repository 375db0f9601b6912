"""Findings about applications that share a camera."""

from collections.abc import Iterator

from cyclebed.reports.summary import WORTH_SAYING, Finding, RunSummary, group_of, table_of
from cyclebed.reports.wording import time_ms


def blocking(summary: RunSummary) -> Iterator[Finding]:
    """A device never interrupts a job, so a short one waits behind another's long one."""
    jobs_ms: dict[tuple[str, str], dict[str, float]] = {}
    for name, workload in summary["workloads"].items():
        table, stage_ms = table_of(summary, name), workload["breakdown_ms"]
        if "inference_wait" in stage_ms and isinstance(
            each := table.get("detections", 1), int | float
        ):
            device = group_of(table, summary["machines"]), table.get("device", "")
            jobs_ms.setdefault(device, {})[name] = stage_ms["inference"] / max(each, 1)
    for sharers in jobs_ms.values():
        longest = max(sharers, key=sharers.__getitem__)
        for name in (name for name, job_ms in sharers.items() if job_ms < sharers[longest]):
            stage_ms = summary["workloads"][name]["breakdown_ms"]
            if (wait_ms := stage_ms["inference_wait"]) < WORTH_SAYING * sum(stage_ms.values()):
                continue
            job = f"the {longest}'s {time_ms(sharers[longest])} job"
            text = (
                f"The {name} waits behind {job}, for {time_ms(wait_ms)} on average, since a job is "
                f"never interrupted. Give the {longest} a smaller model, or one of them another "
                "device."
            )
            evidence = {"cause": job, "behind": longest, "job_ms": sharers[longest]}
            yield Finding("blocked", name, text, evidence | {"wait_ms": wait_ms})
