defaults:
  - pbm
  - _self_
_target_: cltr.click_models.click_model.TrustBiasModel
trust: 0.65
