"""The MCMC workflow: its settings, how a run is judged, and its result."""
