# Deep PropDCG on the labels: the most that clicks could teach.
defaults:
  - dr_prop_dcg
  - _self_
name: skyline
weights: labels
selection: label_dcg
