"""A drop-in for the bindings' `htcondor`, whose calls run in worker processes."""

from ._dropin.modules import become

become(__name__)
