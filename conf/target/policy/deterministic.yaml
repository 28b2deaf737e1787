_target_: cltr.policies.factories.DeterministicFactory
