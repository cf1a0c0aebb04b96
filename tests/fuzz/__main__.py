"""Fuzz one target with atheris: python tests/fuzz TARGET [-max_total_time=60] [CRASH_FILE]"""

import sys
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

with atheris.instrument_imports(include=["condor_isolate"]):
    from fuzz.targets import TARGETS, check

by_name = {target.__name__: target for target in TARGETS}
if len(sys.argv) < 2 or sys.argv[1] not in by_name:
    sys.exit(f"{__doc__}\nThe targets are {', '.join(by_name)}.")
target, options = by_name[sys.argv[1]], sys.argv[2:]
corpus = Path(__file__).resolve().parents[2] / "build/fuzz" / target.__name__
corpus.mkdir(parents=True, exist_ok=True)
for number, sample in enumerate(TARGETS[target]):
    (corpus / str(number)).write_bytes(sample)
    target(sample)  # for what atheris itself imports late
if all(option.startswith("-") for option in options):
    options.append(str(corpus))
limits = ["-timeout=5", "-rss_limit_mb=1024", f"-artifact_prefix={corpus}-"]
atheris.Setup([sys.argv[0], *limits, *options], lambda data: check(target, data))
atheris.Fuzz()
