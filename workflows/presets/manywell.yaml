# The 32-dimensional many-well, with 65,536 modes, by MCMC.
target:
  type: manywell
