"""A worker's part in a submit: building the bindings' `Submit`, and sending its files."""
