defaults:
  - svmlight
  - _self_
_target_: cltr.data.sources.LetorSource
