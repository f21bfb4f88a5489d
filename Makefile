# make           builds build/kvsift
# make demo      answers three questions from a compressed document
# make install   installs the program and the C++ library in PREFIX [/usr/local]
# make wheel     writes the Python package to build/dist
# make test      runs every test, and then the unit and server tests under ASan and UBSan
# make lint      checks format, C++ and Python; `make format` rewrites
# make bench     measures a model shaped like Llama-3.2-1B against stock llama.cpp
# make quality   measures how well every method answers on the demo model
#
# CMAKE_PREFIX_PATH names your own llama.cpp. Everything else comes from conda-forge if a conda tool is here.

CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
CREATE = rm -rf $(@D) && $(CONDA) create --quiet --yes --override-channels -c conda-forge -p $(CURDIR)/$(@D) \
	$(addprefix --file ,$^)

ifeq ($(CONDA)$(CMAKE_PREFIX_PATH),)
  TOOLCHAIN := no-llama
else ifneq ($(CONDA),)
  # Two llama.cpp installations must not share a search path, so yours gets an environment without one.
  ENV := build/$(if $(CMAKE_PREFIX_PATH),env-without-llama,env)
  TOOLCHAIN := $(ENV)/.ready
  BIN := $(CURDIR)/$(ENV)/bin/
  TOOLCHAIN_FLAGS := -G Ninja -DCMAKE_MAKE_PROGRAM=$(BIN)ninja -DCMAKE_CXX_COMPILER=$(BIN)g++
  # The tests build the library twice more, in other folders, for pip.
  # conda writes each environment's path into its compiler, so that is known by its version.
  CCACHE_OPTIONS := base_dir=/;compiler_check=%compiler% -dumpfullversion;max_size=1G
  export KVSIFT_CCACHE := $(BIN)ccache;$(CCACHE_OPTIONS);cache_dir=$(CURDIR)/build/ccache
endif
PREFIXES := $(subst :,;,$(CMAKE_PREFIX_PATH))$(if $(ENV),;$(CURDIR)/$(ENV))
PYTHON := build/python/bin/python
LINT := build/lint/bin
PREFIX ?= /usr/local
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
BUILD = $(BIN)cmake --build build --parallel $(JOBS)
CXX_FILES = $(shell find include src apps python examples tests bench -name '*.cc' -o -name '*.h')

.PHONY: all toolchain configure install python wheel sanitized demo test test-sanitized models bench quality lint format clean no-llama
.DELETE_ON_ERROR:
.NOTPARALLEL:

all: configure
	@$(BUILD) --target kvsift_cli

no-llama:
	$(error kvsift needs llama.cpp. Install micromamba (https://mamba.readthedocs.io) and run make again,$(NEWLINE)or \
	install llama.cpp yourself and run: make CMAKE_PREFIX_PATH=/its/prefix)

define NEWLINE


endef

build/env/.ready: env/build.txt env/llama.txt
	$(CREATE) && touch $@

build/env-without-llama/.ready: env/build.txt
	$(CREATE) && touch $@

build/lint/.ready: env/lint.txt
	$(if $(CONDA),,$(error make lint takes its pinned tools from conda-forge: install micromamba))
	$(CREATE) && touch $@

build/services/.ready: env/services.txt
	$(if $(CONDA),,$(error make test takes its S3 server and Vulkan driver from conda-forge: install micromamba))
	$(CREATE) && touch $@

build/python/.ready: env/python.txt
ifneq ($(CONDA),)
	$(CREATE) python=3.11 && touch $@
else
	python3 -m venv --clear $(@D) && $(PYTHON) -m pip install --quiet -r $< && touch $@
endif

build/python/.ray: env/ray.txt build/python/.ready
	$(PYTHON) -m pip install --quiet -r $< && touch $@

# CMake remembers where it found each library, so other prefixes need a fresh configuration.
CONFIGURE = if [ ! -f $(2)/CMakeCache.txt ] || [ "$$(cat $(2)/.prefixes 2>/dev/null)" != "$(PREFIXES)" ]; then \
	  rm -f $(2)/.prefixes && $(BIN)cmake --preset $(1) --fresh $(TOOLCHAIN_FLAGS) "-DCMAKE_PREFIX_PATH=$(PREFIXES)" $(3) && \
	  echo "$(PREFIXES)" > $(2)/.prefixes; fi

configure: $(TOOLCHAIN)
	@$(call CONFIGURE,release,build,"-DCMAKE_CXX_COMPILER_LAUNCHER=$(KVSIFT_CCACHE)")

# For cmake/pip_toolchain.cmake.
toolchain: $(TOOLCHAIN)
	@echo "compiler=$(if $(BIN),$(BIN)g++)" && echo "prefixes=$(PREFIXES)"

install: configure
	$(BUILD) --target kvsift_installable
	$(BIN)cmake --install build --prefix "$(abspath $(PREFIX))"

# The package in build/site, which follows edits to its Python files.
python: configure build/python/.ready
	@grep -qx KVSIFT_BUILD_PYTHON:BOOL=ON build/CMakeCache.txt || \
	  $(BIN)cmake -B build -DKVSIFT_BUILD_PYTHON=ON -DPython_EXECUTABLE=$(CURDIR)/$(PYTHON)
	$(BUILD) --target kvsift_python

wheel: build/python/.ready
	$(PYTHON) -m pip wheel --no-deps --wheel-dir build/dist .

sanitized: $(TOOLCHAIN)
	@$(call CONFIGURE,sanitize,build/sanitize)
	$(BIN)cmake --build build/sanitize --parallel $(JOBS) --target kvsift_cli kvsift_tests

models: build/models/demo.gguf build/models/demo-f32.gguf build/models/babbler.gguf build/models/families/.ready

build/models/demo.gguf: tools/convert_demo_model.py | build/python/.ready
	$(PYTHON) -m tools.convert_demo_model --type q8_0 $@

build/models/demo-f32.gguf: tools/convert_demo_model.py | build/python/.ready
	$(PYTHON) -m tools.convert_demo_model --type f32 $@

build/models/babbler.gguf: tools/babbler_model.py tools/random_model.py | build/python/.ready
	$(PYTHON) -m tools.babbler_model $@

build/models/families/.ready: $(addprefix tools/,model_families.py random_projectors.py babbler_model.py random_model.py) \
		| build/python/.ready
	$(PYTHON) -m tools.model_families $(@D) && touch $@

build/models/real/.ready: tools/convert_real_models.py | build/python/.ready
	$(PYTHON) -m tools.convert_real_models --longest-edge 512 $(@D) && touch $@

build/models/llama-1b-shape.gguf: tools/random_model.py | build/python/.ready
	$(PYTHON) -m tools.random_model $@

demo: all build/python/.ready build/models/demo.gguf
	@$(PYTHON) -m tools.demo build/kvsift build/models/demo.gguf

# Tests run side by side, so each takes one thread unless it asks for more, and those must not spin.
PYTEST = LLAMA_ARG_THREADS=1 OMP_WAIT_POLICY=passive $(PYTHON) -m pytest -n $(JOBS) --dist loadgroup

test: python build/python/.ray build/services/.ready models build/models/real/.ready
	$(BUILD)
	$(BIN)ctest --preset release --parallel $(JOBS)
	$(PYTEST)
	$(MAKE) test-sanitized

test-sanitized: sanitized build/python/.ready build/services/.ready models
	$(BIN)ctest --preset sanitize --parallel $(JOBS)
	KVSIFT_SANITIZED=1 $(PYTEST) tests/server

bench: all build/models/llama-1b-shape.gguf
	build/kvsift bench -m build/models/llama-1b-shape.gguf -d 64,8192,16384,32768 --fill -p 2 -n 2 -r 8 \
	  --method 'adakv(snapkv)' --ratio 0.875 -ctk q8_0 -ctv q8_0 --chart build/performance.svg

CALIBRATED := build/models/demo.cal.json build/models/demo.safetensors
$(CALIBRATED): build/models/demo.gguf | all
	build/kvsift calibrate -m $< -f examples/station-handbook.txt -o $@

quality: all $(CALIBRATED)
	build/kvsift eval -m build/models/demo.gguf -f examples/station-handbook.txt --task niah_multikey_1 --length 2200 \
	  --samples 9 --questions 4 -n 10 --method "$$(cat bench/quality-methods.txt)" --ratio 0.5,0.75 --chunk 0 -o build/quality

# conda's compiler searches its environment unasked, so clang-tidy must be told where that is.
lint: python build/python/.ray build/lint/.ready
	@$(LINT)/clang-format --dry-run --Werror $(CXX_FILES)
	$(LINT)/ruff format --check
	$(LINT)/ruff check
	$(LINT)/mypy --python-executable $(PYTHON)
	$(LINT)/python $(LINT)/run-clang-tidy -quiet -hide-progress -j $(JOBS) -p build -clang-tidy-binary $(LINT)/clang-tidy \
	  -extra-arg=-idirafter$(CURDIR)/$(ENV)/include

format: build/lint/.ready
	@$(LINT)/clang-format -i $(CXX_FILES)
	$(LINT)/ruff check --fix-only
	$(LINT)/ruff format

clean:
	rm -rf build
