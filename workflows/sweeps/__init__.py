"""`sweep`: many runs of one workflow, on Ray Tune."""
