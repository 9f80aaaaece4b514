# An energy model of your data, by contrastive divergence. Add data=FILE.
workflow: contrastive
