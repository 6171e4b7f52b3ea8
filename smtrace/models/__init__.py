"""What is believed: the NumPyro models, their priors, distributions and drift basis."""
