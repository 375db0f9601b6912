"""A view for each kind of workload: all that reports and studies know of that kind."""

from cyclebed.inputs.plugins import Registry
from cyclebed.reports.summary import WorkloadSummary
from cyclebed.reports.views.base import ScriptView, View
from cyclebed.reports.views.camera import CameraView
from cyclebed.reports.views.inference import InferenceView, KernelView
from cyclebed.reports.views.llm import LlmView
from cyclebed.reports.views.transcode import TranscodeView

__all__ = ["VIEWS", "View", "view_class", "view_of"]

VIEWS: Registry[type[View]] = Registry(
    "VIEWS",
    {
        "inference": InferenceView,
        "kernel": KernelView,
        "llm": LlmView,
        "camera": CameraView,
        "transcode": TranscodeView,
        "script": ScriptView,
        "program": ScriptView,
    },
    lambda _, view: isinstance(view, type) and issubclass(view, View),
)


def view_class(kind: str) -> type[View]:
    """A kind may have none of its own, or come from a plugin that is not installed here."""
    return VIEWS.get(kind, View)


def view_of(workload: WorkloadSummary) -> View:
    return view_class(workload["kind"])(workload)
