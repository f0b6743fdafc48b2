# The front door to CMake and the tests. `make help` lists the targets; each installs what it needs.

export JOBS ?= $(shell nproc)
export REPORTS ?= build/reports
CONFIGS = default ops rocm distributed sanitize
# A shell expression: the environment is made only when a recipe uses it.
VENV = venv=$$(ci/python-env $(1)) && $$venv/bin
C_FILES = $(shell find include src tests examples -name '*.[ch]')
FROM_TREE = PYTHONPATH=python PORTFIRE_LIBRARY=build/lib/libportfire.so
SCRIPTS = $(shell grep -rlI '^.!/usr/bin/env bash' .ci ci cmake tests)
TIDY = clang-tidy -p build --quiet --extra-arg=-fno-caret-diagnostics

# The stages share build folders, and each uses every core by itself.
.NOTPARALLEL:
.PHONY: build amd deb demo pretrained finetune generate bench figures hot-loops \
        check test test-full summary lint style tidy lint-python \
        bench-chat format clean help configure-tests python-packages $(CONFIGS)

build: ## Build build/portfire, the library and the examples
	@ci/packages build run
	@ci/build build all

amd: build ## Also install a compiler for AMD GPUs, and list its targets
	@ci/packages amd
	build/portfire devices --targets

deb: build ## Make the Debian packages, in build/
	@ci/packages deb
	cpack --config build/CPackConfig.cmake -B build

demo: build ## Read handwritten digits with a small trained model
	build/examples/digits examples/digits/digits.pt2 examples/digits/pictures.safetensors

pretrained: build python-packages ## Compare ResNet-18 and MiniLM from Hugging Face with PyTorch
	@$(call VENV,examples/requirements.txt)/python examples/pretrained.py $(ARGS)

finetune: build python-packages ## Train a pretrained ResNet-18 on digits, through torch.compile
	@export $(FROM_TREE) && $(call VENV,examples/requirements.txt)/python examples/finetune.py

generate: build python-packages ## Save SmolLM2 in int8 as a .pfx, and ask it a question from C
	@export $(FROM_TREE) && $(call VENV,examples/requirements.txt)/python -m portfire.chat \
		HuggingFaceTB/SmolLM2-135M-Instruct --quantize int8 -o build/chat.pfx
	build/examples/generate build/chat.pfx

bench: build ## Time ten models beside five peers; ARGS=--help lists the options
	@ci/packages python bench
	@$(call VENV,examples/requirements.txt bench/requirements.txt)/python bench/compare.py $(ARGS)

bench-chat: build ## Time the chat beside llama.cpp, whose programs must be on the PATH; takes ARGS too
	@ci/packages python
	@export $(FROM_TREE) && \
		$(call VENV,examples/requirements.txt bench/requirements.txt)/python bench/language_models.py $(ARGS)

figures: build ## Measure kernels against the machine's limits, memory and start-up; takes ARGS too
	@ci/packages python bench
	@$(call VENV,examples/requirements.txt)/python bench/figures.py $(ARGS)

hot-loops: amd ## Count the instructions in our AMD kernels' hot loops beside Triton's; needs no GPU
	@ci/packages python
	@$(call VENV,bench/triton.txt)/python bench/hot_loops.py $(ARGS)

check: ## Rebuild, and run the tests that matter most, in about a minute
	@ci/packages all
	@ci/check

# PyTorch installs in the background during the C linters. If that fails, the first stage that
# needs it tries again, in view.
test: ## The linters, then the quick tier of every config, then the summary
	@ci/packages all
	@ci/python-env >/dev/null 2>&1 & \
	rm -f $(REPORTS)/*.xml; ci/stages style tidy lint-python $(CONFIGS) summary

test-full: ## The same with the full tier, which takes hours
	@TIER=full $(MAKE) --no-print-directory test

$(CONFIGS):
	@ci/test $@ 1 1

summary: ## Merge the reports; BASE=FOLDER names those of the base commit
	@ci/summary --configs $(CONFIGS) $(if $(BASE),--base $(BASE))

lint: style tidy lint-python ## The next three

style: ## clang-format, shellcheck, what each folder may include, and types' names
	@ci/packages test
	@clang-format --dry-run --Werror $(C_FILES)
	@ci/check-layers
	@ci/check-type-names
	@shellcheck $(SCRIPTS)

tidy: configure-tests ## clang-tidy; C_FILES='...' picks some files
	@echo $(filter %.c,$(C_FILES)) | xargs -P $(JOBS) -n 4 $(TIDY)

lint-python: python-packages ## ruff and mypy
	@$(VENV)/ruff format --check
	@$(VENV)/ruff check
	@$(VENV)/mypy

format: configure-tests python-packages ## Add missing braces, and reformat C and Python
	@$(TIDY) --checks='-*,readability-braces-around-statements' --warnings-as-errors='-*' --fix \
	    $(filter %.c,$(C_FILES)) >/dev/null
	@clang-format -i $(C_FILES)
	@$(VENV)/ruff format

clean: ## Remove the build folders
	rm -rf build build-sanitize build-tsan

help:
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile
	@printf 'make %-14s %s\n' CONFIG 'The tests of one of: $(CONFIGS)'

configure-tests:
	@ci/packages all
	@cmake -B build -DPORTFIRE_TESTS=ON --log-level=WARNING >/dev/null

python-packages:
	@ci/packages python
