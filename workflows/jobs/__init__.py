"""Runs that are handed to a cluster through Ray Jobs, and go on without their caller."""
