# The critical 16x16 Ising model, by MCMC.
target:
  type: ising
