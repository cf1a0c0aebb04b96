"""`python -m condor_isolate` is the `condor-isolate` command."""

import sys

from condor_isolate._cli import main

if __name__ == "__main__":
    sys.exit(main())
