"""Ads and expressions as plain local values. Parsing, evaluating and printing go to a worker."""
