ENV := .venv/built
PYTHON := .venv/bin/python

# Each requirements/NAME.in is an environment, with this version of Python.
PYTHON_dev := 3.13
PYTHON_oldest := 3.10
PYTHON_oldest-modules := 3.9
PYTHON_newest := 3.14
PYTHON_publishing := 3.13
PYTHON_events := 3.13
# Further packages from conda-forge.
PACKAGES_oldest := kubernetes-helm=3.14.4
PACKAGES_events := openjdk=17 bubblewrap
RELEASE_ENVS := oldest oldest-modules newest publishing events

export PATH := $(CURDIR)/.venv/bin:$(PATH)
export ANSIBLE_COLLECTIONS_PATH := $(CURDIR)/.venv/collections
export ANSIBLE_HOME := $(CURDIR)/.cache/ansible
# Without bytecode, every process compiles Ansible and the Kubernetes library again.
unexport PYTHONDONTWRITEBYTECODE

# The targets that follow it run side by side, and each prints when it ends.
TOGETHER := --no-print-directory --jobs=3 --output-sync=target
# A test in a sandbox waits for about half of its time, so four of them fill two cores.
SANDBOX_TESTS := $(PYTHON) -m pytest --numprocesses 4 --dist worksteal

.PHONY: help demo test test-release bench quick lint integration molecule sandbox sandbox-stop env generate lock clean
.PHONY: release-tests release-molecule

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 15

demo: $(ENV) ## Converge a simulated fleet on a real control plane
	@$(PYTHON) -m tests.sandbox demo

test: quick ## Run the checks of every change
	@$(MAKE) $(TOGETHER) lint molecule integration

test-release: $(RELEASE_ENVS:%=.venv/release/%/built) ## Run the slow tests, packaging, other versions, AWX, the report
	@scripts/install-chromium
	@scripts/install-promtool
	$(SANDBOX_TESTS) tests/integration -m slow
	@$(MAKE) $(TOGETHER) release-molecule release-tests

release-tests:
	$(SANDBOX_TESTS) tests/release

release-molecule:
	$(PYTHON) -m tests.sandbox run -- python -m molecule test --scenario-name driver_recovery --scenario-name node_maintenance

bench: $(ENV) ## Measure speed and memory on large fleets; ROWS picks some
	@$(PYTHON) -m tests.bench $(ROWS)

quick: $(ENV) ## The inner loop: ruff, mypy, the import rules, the unit tests and the simulation
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy
	.venv/bin/lint-imports --no-logo --cache-dir .cache/imports
	$(PYTHON) -m pytest tests/unit tests/simulation --numprocesses 2 --dist worksteal

lint: $(ENV) ## Run ansible-lint
	$(PYTHON) -m ansiblelint

integration: $(ENV) ## Run the tests that use the sandbox, but for the slow ones
	$(SANDBOX_TESTS) tests/integration -m "not slow"

molecule: $(ENV) ## Run the Molecule scenario of converge
	$(PYTHON) -m tests.sandbox run -- python -m molecule test

sandbox: $(ENV) ## Leave a sandbox running, and print its KUBECONFIG
	@$(PYTHON) -m tests.sandbox start

sandbox-stop: $(ENV) ## Stop that sandbox
	@$(PYTHON) -m tests.sandbox stop

env: $(ENV) ## Build the environment in .venv

generate: $(ENV) ## Write the documentation and role specs that come from the table of options
	@$(PYTHON) -m scripts.generate

lock: $(ENV) ## Pin each requirements/NAME.in into NAME.txt
	$(foreach name,dev $(RELEASE_ENVS),.venv/bin/uv pip compile --quiet --no-header --no-annotate --python $(PYTHON) \
		--python-version $(PYTHON_$(name)) requirements/$(name).in --output-file requirements/$(name).txt &&) true

clean: ## Remove the environment and the caches
	rm -rf .venv .cache .ansible .hypothesis

$(ENV): environment.yml requirements/dev.txt scripts/build-env
	@scripts/build-env
	@touch $@

.venv/release/%/built: requirements/%.txt $(ENV)
	@scripts/build-env $* $(PYTHON_$*) $(PACKAGES_$*)
	@touch $@
