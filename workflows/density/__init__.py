"""The workflows that learn a density from data."""
