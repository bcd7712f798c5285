ENV := .venv/built
PYTHON := .venv/bin/python

export PATH := $(CURDIR)/.venv/bin:$(PATH)
export ANSIBLE_COLLECTIONS_PATH := $(CURDIR)/.venv/collections
export ANSIBLE_HOME := $(CURDIR)/.cache/ansible

.PHONY: help demo test quick lint integration molecule sandbox sandbox-stop env lock clean
.NOTPARALLEL:

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 15

demo: $(ENV) ## Converge a simulated fleet on a real control plane
	@$(PYTHON) -m tests.sandbox demo

test: quick lint integration molecule ## Run every check

quick: $(ENV) ## The inner loop: ruff, mypy, the import rules and the unit tests
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy
	.venv/bin/lint-imports --no-logo --cache-dir .cache/imports
	$(PYTHON) -m pytest tests/unit

lint: $(ENV) ## Run ansible-lint
	$(PYTHON) -m ansiblelint

integration: $(ENV) ## Run the tests that use the sandbox
	$(PYTHON) -m pytest tests/integration --numprocesses 3 --dist worksteal

molecule: $(ENV) ## Run the Molecule scenario
	$(PYTHON) -m tests.sandbox run -- python -m molecule test

sandbox: $(ENV) ## Leave a sandbox running, and print its KUBECONFIG
	@$(PYTHON) -m tests.sandbox start

sandbox-stop: $(ENV) ## Stop that sandbox
	@$(PYTHON) -m tests.sandbox stop

env: $(ENV) ## Build the environment in .venv

lock: $(ENV) ## Pin requirements/dev.in into requirements/dev.txt
	.venv/bin/uv pip compile --quiet --no-header --no-annotate --python $(PYTHON) \
		requirements/dev.in --output-file requirements/dev.txt

clean: ## Remove the environment and the caches
	rm -rf .venv .cache .ansible .hypothesis

$(ENV): environment.yml requirements/dev.txt scripts/build-env
	@scripts/build-env
	@touch $@
