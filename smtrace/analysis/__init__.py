"""Functions of InferenceData: tables, the idealized traces, checks and the verdict."""
