defaults:
  - table
  - _self_
_target_: cltr.data.sources.UbiSource
click_actions: [click, item_click]
