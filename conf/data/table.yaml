_target_: cltr.data.sources.TableSource
path: null
features: null  # a second table, keyed by query and item or by item alone
candidates: logged  # or catalogue: every item is a candidate in every session
columns:  # the column of each role, where it is not named after the role
  session: null
  query: null
  item: null
  position: null
  click: null
  propensity: null
  logging_score: null
  randomized: null
  ranker: null
  time: null
  label: null
  context: null
  reward: null
  user: null
feature_columns: null  # by default, every usable column that has no role
categories: []
ignore: []
position_base: null
decimal_comma: null
time_format: null
relevant_grade: null
