_target_: cltr.policies.factories.DeterministicFactory
top_k: 10  # null shows every item
train_share: 0.01
