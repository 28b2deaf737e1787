# A generated judged set.
_target_: cltr.data.sources.DemoSource
demo_queries: 1000
demo_min_items: 10
demo_max_items: 40
demo_features: 24
relevant_grade: null
