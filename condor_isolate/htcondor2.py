"""A drop-in for the bindings' `htcondor2`, whose calls run in worker processes.

It has the names and the behaviour of the `htcondor2` that the workers have, and importing it raises
`ImportError` if they have none. What would crash or hang the bindings raises an error instead.
`condor_isolate.configure` sets the options of its workers.
"""

from ._dropin.start import become

become(__name__)
