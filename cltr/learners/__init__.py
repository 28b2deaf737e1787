"""The learners, with their Lightning modules, data module and callbacks."""
