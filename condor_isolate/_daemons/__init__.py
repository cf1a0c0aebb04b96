"""Find daemons and call them: which schedd a request is for, and what its errors mean."""
