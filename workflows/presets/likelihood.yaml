# A density of your data, by RealNVP or MADE. Add data=FILE.
workflow: likelihood
