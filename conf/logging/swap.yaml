defaults:
  - deterministic
  - _self_
_target_: cltr.policies.factories.SwapFactory
