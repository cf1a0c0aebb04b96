"""Keys that several callers share, with no store, with SQLite and with PostgreSQL."""
