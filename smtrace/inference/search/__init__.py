"""The warm-up search for the posterior's main mode. Its moves need not preserve the posterior."""
