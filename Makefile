# Each target sets up what it needs under .venvs. Pass options on with ARGS="...".

PYTHON ?= python3
JOBS ?= 4
export PYTHON
# Without cached bytecode each of thousands of workers would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

# An environment is named PURPOSE-PYTHON-BINDINGS; see tools/make-venv.
DEMO := .venvs/demo-default-25.14.1
LINT := .venvs/lint-default-25.14.1
MAIN := .venvs/test-default-25.14.1
LAST_V1 := .venvs/test-default-24.12.24
# Python 3.11 is the last on which the bindings' reference leak ends in an abort.
BENCH := .venvs/bench-3.11-25.14.1
BENCH_V1 := .venvs/bench-3.11-24.12.24
BENCH_OLD := .venvs/bare-3.9-9.0.17
FUZZ := .venvs/fuzz-3.11-25.14.1

# The releases of the daemons, as LocalCondor takes them from the environment.
OLD_DAEMONS := LOCAL_CONDOR_RELEASE=23.9
NEW_DAEMONS := LOCAL_CONDOR_RELEASE=newest

PYTEST = -m pytest -q -n $(JOBS) --dist worksteal $(ARGS)

.PHONY: demo unit test lint coverage matrix dist-check bench speed soak sick-schedd following simulate fuzz clean
.PRECIOUS: .venvs/%/ready

demo: $(DEMO)/ready
	@$(DEMO)/bin/condor-isolate demo $(ARGS)

unit: $(MAIN)/ready
	$(MAIN)/bin/python -m pytest -q tests/unit $(ARGS)

# The second run changes the bindings and the daemons at once, so that two runs cover both of each.
# `make matrix` has the other pairs.
test: $(MAIN)/ready $(LAST_V1)/ready
	$(NEW_DAEMONS) $(MAIN)/bin/python $(PYTEST) --require v2
	$(OLD_DAEMONS) $(LAST_V1)/bin/python $(PYTEST) --require v1 --require v2 --other-daemons

lint: $(LINT)/ready
	$(LINT)/bin/ruff check .
	$(LINT)/bin/ruff format --check .
	$(LINT)/bin/mypy
	$(LINT)/bin/python tools/check-samples

# Bindings 24.12 have both generations. A failed test does not stop the report, as tracing is slow
# enough to upset a few.
HOOK := $(CURDIR)/tests/support/coverage_hook
coverage: export REACHED_LINES := $(CURDIR)/build/reached-lines
coverage: $(LAST_V1)/ready $(LINT)/ready
	$(LINT)/bin/python $(HOOK)/reached_lines.py start
	-PYTHONPATH=$(HOOK) $(OLD_DAEMONS) $(LAST_V1)/bin/python $(PYTEST)
	$(LINT)/bin/python $(HOOK)/reached_lines.py report

# A leg is PYTHON-BINDINGS, and runs alone as `make leg-3.9-23.0.28`. The oldest and the newest
# Python each run the tests marked `once`. Bindings 23.0 have v1 only; 3.14 is the last with wheels.
# Those two legs pair bindings and daemons the other way round from `make test`.
LEGS := 3.9-23.0.28 3.9-25.14.1 3.11-24.0.24 3.11-25.0.14 3.14-24.12.24 mixed
leg-3.9-23.0.28: OPTIONS := --require v1 --secondary
leg-3.9-25.14.1: OPTIONS := --require v2
leg-3.11-24.0.24: OPTIONS := --require v1 --require v2 --secondary
leg-3.11-25.0.14: OPTIONS := --require v2 --secondary
leg-3.14-24.12.24: OPTIONS := --require v1 --require v2
leg-3.9-23.0.28 leg-3.9-25.14.1 leg-3.11-24.0.24 leg-mixed: DAEMONS := $(OLD_DAEMONS)
leg-3.11-25.0.14 leg-3.14-24.12.24: DAEMONS := $(NEW_DAEMONS)

matrix:
	$(MAKE) --keep-going $(LEGS:%=leg-%)

leg-%: .venvs/test-%/ready
	$(DAEMONS) $(<D)/bin/python $(PYTEST) $(OPTIONS)

# Parent and workers on different Pythons, each way round.
leg-mixed: .venvs/test-3.9-25.14.1/ready .venvs/test-3.14-25.14.1/ready
	$(DAEMONS) .venvs/test-3.14-25.14.1/bin/python $(PYTEST) \
		--worker-python=.venvs/test-3.9-25.14.1/bin/python
	$(DAEMONS) .venvs/test-3.9-25.14.1/bin/python $(PYTEST) \
		--worker-python=.venvs/test-3.14-25.14.1/bin/python

dist-check: $(LINT)/ready
	tools/dist-check $(LINT)/bin/python

bench: $(BENCH)/ready $(BENCH_V1)/ready $(BENCH_OLD)/ready
	$(BENCH)/bin/python benchmarks/crash_survival.py \
		--v1-python $(BENCH_V1)/bin/python --old-python $(BENCH_OLD)/bin/python $(ARGS)

speed: $(BENCH)/ready
	$(BENCH)/bin/python benchmarks/speed.py $(ARGS)

soak: $(BENCH)/ready
	$(BENCH)/bin/python benchmarks/soak.py $(ARGS)

sick-schedd: $(BENCH)/ready
	$(BENCH)/bin/python benchmarks/sick_schedd.py $(ARGS)

following: $(BENCH)/ready
	$(BENCH)/bin/python benchmarks/following.py $(ARGS)

# ARGS is a seed to replay, or a range of seeds.
simulate: $(MAIN)/ready
	$(MAIN)/bin/python tests/simulation $(or $(ARGS),1-10000)

# ARGS is a target and libFuzzer's options. Without it, the targets are listed.
fuzz: $(FUZZ)/ready
	$(FUZZ)/bin/python tests/fuzz $(ARGS)

clean:
	rm -rf .venvs build dist

.venvs/%/ready: pyproject.toml $(wildcard requirements-*.txt)
	@tools/make-venv $(@D)
	@touch $@
