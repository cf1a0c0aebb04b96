"""Call HTCondor from Python without letting its bindings crash or hang your process."""

__version__ = "0.1.0"
