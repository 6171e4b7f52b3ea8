"""Fluorosequencing error rates by bias-corrected EM (Smith et al. 2024, doi 10.1371/journal.pcbi.1012258)."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
