"""Preflight: whether a rig is fit to collect, from a few seconds of its streams."""

from recoup.collect.preflight.checks import preflight
from recoup.collect.preflight.report import PreflightReport, latest_preflight

__all__ = ["PreflightReport", "latest_preflight", "preflight"]
