defaults:
  - cascade
  - _self_
_target_: cltr.click_models.click_model.DynamicBayesianNetwork
gamma: 0.9
rho: 0.7
