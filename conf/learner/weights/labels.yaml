_target_: cltr.learners.weights.LabelWeighting
