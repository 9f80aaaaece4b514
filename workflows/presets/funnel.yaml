# Neal's funnel in 10 dimensions, by MCMC.
target:
  type: funnel
