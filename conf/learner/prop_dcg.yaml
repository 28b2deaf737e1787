# Deep PropDCG on unbiased weights.
defaults:
  - dr_prop_dcg
  - _self_
name: prop_dcg
weights: policy_aware
selection: ips_dcg
