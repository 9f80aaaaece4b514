# The 20^4 hypergrid: 160,000 objects and 16 modes.
env:
  type: hypergrid
  dim: 4
  side: 20
  r0: 0.001
seconds: 10
