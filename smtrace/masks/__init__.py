"""Frames that no model should see: dark dyes and saturated detectors."""

from smtrace.io.mask_codes import MASK_REASONS
from smtrace.masks.detection import find_masks
from smtrace.masks.table import mask_table

__all__ = ["MASK_REASONS", "find_masks", "mask_table"]
