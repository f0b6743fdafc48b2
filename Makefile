# The front door to CMake and the tests. `make help` lists the targets; each installs what it needs.

JOBS ?= $(shell nproc)
# A shell expression: the environment is made only when a recipe uses it.
VENV = venv=$$(ci/python-env $(1)) && $$venv/bin
C_FILES = $(shell find include src tests examples -name '*.[ch]')
SCRIPTS = $(shell grep -rlI '^.!/usr/bin/env bash' .ci ci)
TIDY = clang-tidy -p build --quiet --extra-arg=-fno-caret-diagnostics
CTEST = --parallel $(JOBS) --output-on-failure --no-tests=error

# $(call configure,FOLDER,OPTIONS) and $(call compile,FOLDER)
configure = cmake -B $(1) $(2) --log-level=WARNING -DCMAKE_RULE_MESSAGES=OFF >/dev/null
compile = MAKEFLAGS=-s cmake --build $(1) --parallel $(JOBS)

# The stages share build folders, and each uses every core by itself.
.NOTPARALLEL:
.PHONY: build amd demo pretrained generate test lint style tidy lint-python unit sanitize install-check compare \
        format clean help configure-tests python-packages

build: ## Build build/portfire, the library and the examples
	@ci/packages build run
	@$(call configure,build)
	@echo "Building in build/"
	@$(call compile,build)

amd: build ## Also install a compiler for AMD GPUs, and list its targets
	@ci/packages amd
	build/portfire devices --targets

demo: build ## Read handwritten digits with a small trained model
	build/examples/digits examples/digits/digits.pt2 examples/digits/pictures.safetensors

pretrained: build python-packages ## Compare ResNet-18 and MiniLM from Hugging Face with PyTorch
	@$(call VENV,examples/requirements.txt)/python examples/pretrained.py

generate: build python-packages ## Have SmolLM2 answer a question from C, beside PyTorch
	@$(call VENV,examples/requirements.txt)/python examples/generate/export.py

# PyTorch installs in the background during the C stages. If that fails, the first stage that
# needs it tries again, in view.
test: ## Run every check below
	@ci/packages build run amd test python
	@ci/python-env >/dev/null 2>&1 & \
	ci/stages style tidy unit sanitize install-check lint-python compare

lint: style tidy lint-python ## The next three

style: ## clang-format, shellcheck, and what each folder may include
	@ci/packages test
	@clang-format --dry-run --Werror $(C_FILES)
	@ci/check-layers
	@shellcheck $(SCRIPTS)

tidy: configure-tests ## clang-tidy; C_FILES='...' picks some files
	@echo $(filter %.c,$(C_FILES)) | xargs -P $(JOBS) -n 4 $(TIDY)

lint-python: python-packages ## ruff and mypy
	@$(VENV)/ruff format --check
	@$(VENV)/ruff check
	@$(VENV)/mypy

unit: configure-tests ## The unit tests and the C examples
	@$(call compile,build)
	@cd build && ctest $(CTEST)

sanitize: ## The same under AddressSanitizer and UndefinedBehaviorSanitizer
	@ci/packages build run amd test
	@$(call configure,build-sanitize,-DPORTFIRE_TESTS=ON -DPORTFIRE_SANITIZE=ON)
	@$(call compile,build-sanitize)
	@cd build-sanitize && ctest $(CTEST)

install-check: build ## Install into a temporary folder, and use Portfire from there
	@ci/check-install build

compare: configure-tests build python-packages ## The comparisons with PyTorch; ARGS='-k NAME' picks some
	@export OMP_NUM_THREADS=1 && $(VENV)/pytest -n $(JOBS) --dist worksteal $(ARGS)

format: configure-tests python-packages ## Add missing braces, and reformat C and Python
	@$(TIDY) --checks='-*,readability-braces-around-statements' --warnings-as-errors='-*' --fix \
	    $(filter %.c,$(C_FILES)) >/dev/null
	@clang-format -i $(C_FILES)
	@$(VENV)/ruff format

clean: ## Remove the build folders
	rm -rf build build-sanitize

help:
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

configure-tests:
	@ci/packages build run amd test
	@$(call configure,build,-DPORTFIRE_TESTS=ON)

python-packages:
	@ci/packages python
