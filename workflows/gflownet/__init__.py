"""The GFlowNet workflow: its settings, how a run is judged, and its result."""
