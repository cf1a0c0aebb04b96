"""A drop-in for the bindings' `classad`, whose calls run in worker processes."""

from ._dropin.start import become

become(__name__)
