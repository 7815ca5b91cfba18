# Only Python 3.11+ and make are needed: uv goes into a private venv, and everything else into .venv.
PYTHON ?= python3
UV := .uv/bin/uv
BIN := .venv/bin
# The tests start hundreds of processes, which must not each compile every import again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install test test-fast lint demo chat bench chaos docs reference

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet uv

install: $(UV)
	@$(UV) sync --quiet --locked --inexact --all-extras --python $(PYTHON)

test: install
	$(BIN)/pytest --numprocesses 4 --dist worksteal $(ARGS)

# The tests that start no server and no process.
test-fast: install
	$(BIN)/pytest --fast --numprocesses 2 --dist worksteal --quiet -rfE $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes docs/reference from the docstrings. Commit what changes.
reference: install
	$(BIN)/python -m scripts.reference

# The site, in build/site. Its search needs a server, such as: python3 -m http.server -d build/site
docs: reference
	$(BIN)/python -m scripts.site

demo: install
	@$(BIN)/python examples/shop/demo.py

chat: install
	@$(BIN)/python examples/chat/serve.py $(ARGS)

bench: install
	@$(UV) sync --quiet --locked --inexact --all-extras --group bench --python $(PYTHON)
	$(BIN)/python -m benchmarks.speed $(ARGS)

chaos: install
	$(BIN)/python -m benchmarks.chaos $(ARGS)

-include models.mk
