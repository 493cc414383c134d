PYTHON ?= python3
BIN := .venv/bin
# `make check EXTRAS=dev,torch` also tests with PyTorch, which is a large download.
EXTRAS ?= dev
FUZZ ?= --count 10000

.PHONY: demo check lint test test-all fuzz dist-check bench gpu-bundle gpu-check gpu-sanitize gpu-bench

$(BIN)/vecc: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/with-%: $(BIN)/vecc
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch '$@'

# The mock driver's tests also run with the lowest cuda-bindings that pyproject.toml allows.
.venv/oldest-bindings: $(BIN)/vecc
	rm -rf $@
	$(BIN)/pip install --quiet --no-deps --no-compile --target $@ cuda-bindings==12.9.4

demo: $(BIN)/vecc
	$(BIN)/vecc explain --why-scalar --no-specialize examples/ramp.vp
	$(BIN)/vecc compile examples/ramp.vp
	$(BIN)/vecc run examples/ramp.vp H=1080 W=1920 out=build/ramp.npy --device emulator --profile

check: lint test

lint: .venv/with-$(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Bytecode is written even where the environment says not to: many tests start a new process.
test: .venv/with-$(EXTRAS) .venv/oldest-bindings
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto -m "not slow"

test-all: .venv/with-$(EXTRAS) .venv/oldest-bindings
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto

fuzz: .venv/with-dev
	$(BIN)/python -m tests.fuzz $(FUZZ)

dist-check:
	tests/dist-check.sh

bench: .venv/with-peers
	$(BIN)/python -m benchmarks

# docs/gpu.md explains these. With GPU_PYTHON=python3, they use that interpreter as it is and install nothing.
GPU_OUT ?= build/gpu-results

gpu-check gpu-sanitize gpu-bench: $(if $(GPU_PYTHON),,.venv/with-$(EXTRAS))
	$(or $(GPU_PYTHON),$(BIN)/python) tools/gpu.py $(@:gpu-%=%) --out '$(GPU_OUT)' $(GPU_ARGS)

gpu-bundle: .venv/with-dev .venv/with-peers
	$(BIN)/python -m benchmarks.peers
	$(BIN)/python tools/gpu.py bundle $(GPU_ARGS)
