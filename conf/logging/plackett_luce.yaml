defaults:
  - deterministic
  - _self_
_target_: cltr.policies.factories.PlackettLuceFactory
temperature: 1.0
