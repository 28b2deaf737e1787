"""The configuration: its schema, its YAML options, and building the components that they name."""
