defaults:
  - pbm
  - _self_
_target_: cltr.click_models.users.ContextualModel
