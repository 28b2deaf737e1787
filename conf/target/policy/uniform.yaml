_target_: cltr.policies.factories.UniformFactory
