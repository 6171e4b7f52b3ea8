"""Rates that differ between conditions, populations and molecules, inferred from transition counts."""
