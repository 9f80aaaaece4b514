"""A run on Ray: where its roles go, and how lost ones are replaced."""
