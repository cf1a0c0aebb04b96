"""Ads and expressions as plain local values. Parsing, evaluating and printing go to a worker.

Start with `classad.py`, which has the public classes.

    storage   how an ad holds its attributes, which the drop-in's ads share
    ahead     answers repeated questions in batches, to save round trips
    worker    the calls that a worker makes for these files
"""
