"""Steps of the Bayesian workflow around a fit: prior checks, new traces, longer runs and NumPyro runs."""
