# Three separated Gaussians in the plane, by MCMC.
target:
  type: mixture
