"""Jobs that exist: their ids, reading and changing them, their state, and waiting for them."""
