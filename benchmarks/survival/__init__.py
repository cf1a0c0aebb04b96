"""The parts of the crash-survival benchmark.

`scenarios` says what to run. `trial` runs one contender through one scenario: it starts `host` in
a process of its own, aims `faults` at it, and has `tally` count the jobs in the schedd.
"""

import sys
from pathlib import Path

BENCHMARKS = Path(__file__).resolve().parent.parent

# The real crashes and the process helpers are the ones that the tests use.
sys.path.append(str(BENCHMARKS.parent / "tests"))
