# Deep PropDCG on raw clicks, which ignores position bias.
defaults:
  - dr_prop_dcg
  - _self_
name: naive
weights: naive
selection: ips_dcg
