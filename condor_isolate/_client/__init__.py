"""From a call to a request: the options, the caller's context, the schedd, and the future."""
