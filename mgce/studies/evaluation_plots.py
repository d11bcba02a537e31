"""The released path of mgce.evaluation.plots."""

from mgce.evaluation.plots import *  # noqa: F403
