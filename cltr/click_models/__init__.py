"""Click models, the simulator, and the examination GLM with its Fisher solver."""
