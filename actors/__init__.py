"""Whatever makes, holds or hands on samples. Plain classes: Ray wraps them elsewhere."""
