_target_: cltr.policies.factories.PlackettLuceFactory
temperature: ${..temperature}
