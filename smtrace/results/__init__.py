"""From the raw draws of the chains to InferenceData."""
