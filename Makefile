# make            builds build/kvsift for this machine's CPU; with PORTABLE=1, for any CPU of its architecture
# make demo       asks llama.cpp and kvsift about one long text, and shows their answers, memory and speed
# make install    installs the program and the C++ library in PREFIX [/usr/local]
# make wheel      writes the Python package to build/dist; WHEEL_PYTHON names the Python that it is for
# make archive    writes what `make install` would, for any CPU, to an archive there
# make test       runs the quick tests; `make test-session` runs only the C++ tests in tests/session
# make test-all   runs every test, then again under the sanitizers, on emulated Arm CPUs and as on a Mac
# make fuzz       fuzzes each parser for ten minutes
# make lint       checks format, C++ and Python; `make format` rewrites
# make bench      measures a model shaped like Llama-3.2-1B against stock llama.cpp
# make headline   measures the README's table and chart, in about an hour; IK names ik_llama.cpp's llama-server
# make compare    measures score, peak memory and time on hard tasks, against llama-server and any PEER
# make quality    measures how well every method answers on a small model
# make gpu-kit    writes an archive that measures an NVIDIA GPU on a machine with no network
#
# LLAMA_SOURCE names your own checkout of llama.cpp, and LLAMA_FLAGS gives it CMake options, such as -DGGML_CUDA=ON.
# Without LLAMA_FLAGS or PORTABLE, a machine with NVIDIA's toolkit and a card gets CUDA, for that card alone.
# Everything else comes from conda-forge, unless there is no conda tool and CMAKE_PREFIX_PATH names your own libraries.

# This file must suit make 3.81, which is Apple's.
IS_MAC := $(filter Darwin,$(shell uname -s))
MACHINE := $(shell uname -m)
# The oldest systems that what is built here runs on.
GLIBC := 2.28
export MACOSX_DEPLOYMENT_TARGET ?= 14.0

CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
ifneq ($(CONDA),)
  CREATOR = $(if $(SUBDIR),CONDA_SUBDIR=$(SUBDIR)) $(CONDA) create --quiet --yes --override-channels -c conda-forge
else
  RATTLER := build/rattler/.ready
  CREATOR = build/rattler/bin/python tools/create_environment.py $(if $(SUBDIR),--platform $(SUBDIR))
endif
CREATE = rm -rf $(@D) && $(CREATOR) --prefix $(CURDIR)/$(@D) $(addprefix --file ,$(filter env/%,$^)) $(PACKAGES)

ifneq ($(if $(CMAKE_PREFIX_PATH),$(CONDA),from-conda-forge),)
  ENV := build/env
  TOOLCHAIN := $(ENV)/.ready
  CONVERTERS := build/converters/.ready
  BIN := $(CURDIR)/$(ENV)/bin/
  COMPILER := $(if $(IS_MAC),/usr/bin/clang++,$(BIN)g++)
  TOOLCHAIN_FLAGS := -G Ninja -DCMAKE_MAKE_PROGRAM=$(BIN)ninja -DCMAKE_CXX_COMPILER=$(COMPILER)
  C_FLAG := -DCMAKE_C_COMPILER=$(if $(IS_MAC),/usr/bin/clang,$(BIN)gcc)
  # Every checkout shares one compiler cache, and so do pip's builds.
  export BUILD_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/kvsift-build
  NVCC_CCACHE := $(BIN)ccache;base_dir=/;hash_dir=false;max_size=2G;cache_dir=$(BUILD_CACHE)
  # conda writes each environment's path into its compiler, so that is known by its version.
  export KVSIFT_CCACHE := $(NVCC_CCACHE)$(if $(IS_MAC),,;compiler_check=%compiler% -dumpfullversion)
endif
PREFIXES := $(subst :,;,$(CMAKE_PREFIX_PATH))$(if $(ENV),;$(CURDIR)/$(ENV))
# Set, it names the build/llama of another checkout, which is used as it is.
LLAMA := $(abspath $(or $(LLAMA_BUILD),build/llama))
# An installed llama.cpp lacks the headers of its common library, and may have a GPU backend that ours would not.
INSTALLED_LLAMA := $(wildcard $(addsuffix /include/llama.h,$(subst :, ,$(CMAKE_PREFIX_PATH))))
ifneq ($(INSTALLED_LLAMA),)
  ifeq ($(LLAMA_SOURCE)$(LLAMA_FLAGS),)
    $(error kvsift builds llama.cpp from source, so it cannot use $(INSTALLED_LLAMA). Run make without that prefix, or \
      name its checkout and options: make LLAMA_SOURCE=FOLDER LLAMA_FLAGS=OPTIONS)
  endif
endif
ifeq ($(origin LLAMA_FLAGS)$(filter-out 0,$(PORTABLE))$(LLAMA_BUILD),undefined)
  NVCC := $(firstword $(shell command -v nvcc) $(wildcard $(or $(CUDA_PATH),/usr/local/cuda)/bin/nvcc))
  CARDS := $(if $(NVCC),$(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null \
    | sed -n 's/^\([0-9]*\)\.\([0-9]\)$$/\1\2-real/p' | sort -u | paste -s -d ';' -))
  ifneq ($(CARDS),)
    LLAMA_FLAGS := -DGGML_CUDA=ON -DCMAKE_CUDA_COMPILER=$(NVCC) "-DCMAKE_CUDA_ARCHITECTURES=$(CARDS)"
    $(shell echo 'Building for CUDA ($(CARDS)) with $(NVCC). For the CPU alone, run: make LLAMA_FLAGS=' >&2)
  endif
endif
PYTHON := build/python/bin/python
LINT := build/lint/bin
PREFIX ?= /usr/local
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
BUILD = $(BIN)cmake --build build --parallel $(JOBS)
CXX_FILES = $(shell find cmake include src apps python examples tests bench -name '*.cc' -o -name '*.h')

CXX_PARTS := $(sort $(notdir $(patsubst %/,%,$(dir $(wildcard tests/*/*_test.cc)))))

.PHONY: all llama llama-tools llama-stock llama-vulkan toolchain configure install python wheel archive gpu-kit sanitized demo \
	debian-packages models test test-all test-slow test-arm test-portable test-macos test-sanitized test-sanitized-core test-threads \
	$(addprefix test-,$(CXX_PARTS)) fuzz headline bench quality compare lint format clean
.DELETE_ON_ERROR:
.NOTPARALLEL:

all: configure $(CONVERTERS)
	@$(BUILD) --target kvsift_cli

build/rattler/.ready: env/rattler.txt
	python3 -m venv --clear $(@D) && $(@D)/bin/python -m pip install --quiet -r $< && touch $@

ifeq ($(IS_MAC),)
build/env/.ready: env/build-linux.txt
build/env/.ready: PACKAGES := sysroot_linux-$(subst x86_,,$(MACHINE))=$(GLIBC)
build/env/.ready: export CONDA_OVERRIDE_GLIBC := $(GLIBC)
endif
build/env/.ready: env/build.txt
build/arm-libraries/.ready: SUBDIR := linux-aarch64
build/arm-libraries/.ready: env/arm.txt
OTHER_ENVS := $(patsubst %,build/%/.ready,converters lint nvml services test-shaders vulkan vulkan-driver)
$(OTHER_ENVS): build/%/.ready: env/%.txt
build/env/.ready build/arm-libraries/.ready $(OTHER_ENVS): | $(RATTLER)
	$(CREATE) && touch $@

build/python/.ready: env/python.txt env/pypi.txt | $(RATTLER)
	rm -rf $(@D) && $(CREATOR) --prefix $(CURDIR)/$(@D) --file $< python=3.11
	$(PYTHON) -m pip install --quiet -r env/pypi.txt && touch $@

build/python/.ray build/python/.clients build/python/.rattler build/python/.wheels: build/python/.%: env/%.txt build/python/.ready
	$(PYTHON) -m pip install --quiet -r $< && touch $@

build/agents/.ready build/zig/.ready: build/%/.ready: env/%.txt build/python/.ready
	rm -rf $(@D) && $(PYTHON) -m pip install --quiet --no-deps --target $(@D) -r $< && touch $@

# Only the slow tests need these, which conda-forge lacks.
AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo)
debian-packages:
	@dpkg-query --status $$(cat env/debian.txt) >/dev/null 2>&1 || { $(AS_ROOT) apt-get update -qq && \
	  $(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $$(cat env/debian.txt); }

# CMake remembers its options and where it found each library, so other options need a fresh configuration.
CONFIGURE = echo '$(2)' | cmp -s - $(1)/.options || { rm -f $(1)/.options && \
	$(BIN)cmake -B $(1) --fresh $(TOOLCHAIN_FLAGS) $(2) && echo '$(2)' > $(1)/.options; }
CACHED = "-DCMAKE_$(1)_COMPILER_LAUNCHER=$(KVSIFT_CCACHE)"
KVSIFT_OPTIONS = "-DCMAKE_PREFIX_PATH=$(PREFIXES)" -DKVSIFT_LLAMA=$(LLAMA) $(call CACHED,CXX)
LLAMA_OPTIONS = -S cmake/llama $(C_FLAG) "-DCMAKE_PREFIX_PATH=$(PREFIXES);$(CURDIR)/build/vulkan" \
	$(call CACHED,C) $(call CACHED,CXX) "-DCMAKE_CUDA_COMPILER_LAUNCHER=$(NVCC_CCACHE)" \
	"-DLLAMA_CPUS=$(or $(LLAMA_CPUS),$(if $(filter-out 0,$(PORTABLE)),.*,native))" \
	"-DLLAMA_SOURCE=$(abspath $(or $(LLAMA_SOURCE),build/llama-source))"
LLAMA_CHECKOUT = $(if $(LLAMA_SOURCE),,build/llama-source/.ready)

build/llama-source/.ready: env/llama.txt | $(TOOLCHAIN)
	@rm -rf $(@D) && PATH="$(BIN)$(if $(BIN),:)$$PATH" python3 tools/fetch_llama.py $(@D) && touch $@

ifeq ($(LLAMA_BUILD),)
# ggml's CUDA backend includes nvml.h, which some toolkits leave out.
WITH_FLAG = $(if $(and $(ENV),$(findstring $(1),$(LLAMA_FLAGS))),build/$(2)/.ready)
llama: $(TOOLCHAIN) $(LLAMA_CHECKOUT) $(call WITH_FLAG,GGML_VULKAN,vulkan) $(call WITH_FLAG,GGML_CUDA,nvml)
	@$(call CONFIGURE,build/llama,$(LLAMA_OPTIONS) $(LLAMA_FLAGS)) >&2
	@$(BIN)cmake --build build/llama --parallel $(JOBS) >&2
else
llama: $(TOOLCHAIN)
endif

# These make models.
llama-tools: llama
	$(BIN)cmake --build $(LLAMA) --parallel $(JOBS) --target llama-gguf-split llama-quantize test-llama-archs

# What the tests and benchmarks compare with, optimised throughout.
LLAMA_SERVER := build/llama-stock/bin/llama-server
llama-stock: llama
	@$(call CONFIGURE,build/llama-stock,$(LLAMA_OPTIONS) $(LLAMA_FLAGS) -DLLAMA_STOCK=ON)
	$(BIN)cmake --build build/llama-stock --parallel $(JOBS) --target llama-server llama-bench

# For the GPU tests alone, which load it by its path. The software device has no use for tuned host code, nor for the
# matrix cores' shaders, which an old compiler leaves out.
TEST_VULKAN = -DGGML_VULKAN=ON -DGGML_CPU_ALL_VARIANTS=OFF -DCMAKE_CXX_FLAGS_RELEASE=-DNDEBUG \
	-DVulkan_GLSLC_EXECUTABLE=$(CURDIR)/build/test-shaders/bin/glslc
llama-vulkan: llama build/vulkan/.ready build/test-shaders/.ready
	@$(call CONFIGURE,build/llama-vulkan,$(LLAMA_OPTIONS) $(TEST_VULKAN))
	$(BIN)cmake --build build/llama-vulkan --parallel $(JOBS) --target ggml-vulkan

ARM_OPTIONS = -S tests/arm -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 $(call CACHED,CXX) \
	-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DHIGHWAY=$(CURDIR)/build/arm-libraries

configure: llama
	@$(call CONFIGURE,build,--preset release $(KVSIFT_OPTIONS))

# For cmake/pip_toolchain.cmake.
toolchain: llama
	@echo "compiler=$(COMPILER)" && echo "prefixes=$(PREFIXES)" && echo "llama=$(LLAMA)"

install: configure
	$(BUILD) --target kvsift_installable
	$(BIN)cmake --install build --prefix "$(abspath $(PREFIX))"

# The package in build/site, which follows edits to its Python files.
python: configure build/python/.ready
	@grep -qx KVSIFT_BUILD_PYTHON:BOOL=ON build/CMakeCache.txt || \
	  $(BIN)cmake -B build -DKVSIFT_BUILD_PYTHON=ON -DPython_EXECUTABLE=$(CURDIR)/$(PYTHON)
	$(BUILD) --target kvsift_python

# These two check and tag a wheel. They cannot bundle it, since ggml finds its backends by name and pip runs neither.
WHEEL_PYTHON ?= $(PYTHON)
TAG_WHEEL = $(if $(IS_MAC),build/python/bin/delocate-wheel,PATH="$(BIN):$$PATH" build/python/bin/auditwheel repair \
	--plat manylinux_$(subst .,_,$(GLIBC))_$(MACHINE))
wheel: build/python/.wheels
	rm -rf build/wheel && $(WHEEL_PYTHON) -m pip wheel --no-deps --wheel-dir build/wheel .
	$(TAG_WHEEL) --wheel-dir build/dist build/wheel/*.whl

ARCHIVE = kvsift-$(shell sed -n 's/^project.kvsift VERSION \([0-9.]*\).*/\1/p' CMakeLists.txt)-$(if $(IS_MAC),macos,linux)-$(MACHINE)
archive:
	rm -rf build/$(ARCHIVE) && mkdir -p build/dist
	$(MAKE) install PORTABLE=1 PREFIX=build/$(ARCHIVE)
	tar -C build -czf build/dist/$(ARCHIVE).tar.gz $(ARCHIVE)

gpu-kit: build/python/.ready build/nvml/.ready
	rm -rf build/gpu-kit
	$(MAKE) install PORTABLE=1 PREFIX=build/gpu-kit
	$(PYTHON) -m tools.gpu_kit.pack build/gpu-kit $(LLAMA)/source build/nvml/targets/*/include/nvml.h \
	  build/kvsift-gpu-kit.tar.xz

# libFuzzer comes with the linters' Clang.
sanitized: llama build/lint/.ready
	@$(call CONFIGURE,build/sanitize,--preset sanitize $(KVSIFT_OPTIONS))

models: build/models/polyglot.gguf build/models/demo.gguf build/models/demo-f32.gguf build/models/babbler.gguf build/models/families/.ready

CONVERT = $(PYTHON) -m tools.convert_model
build/models/demo.gguf: MODEL := smollm2-135M Q8_0
build/models/demo-f32.gguf: MODEL := smollm2-135M F32
build/models/smollm2-360m.gguf: MODEL := smollm2-360M Q8_0
build/models/smollm2-1.7B.gguf: MODEL := smollm2-1.7B Q8_0
build/models/granite-350m.gguf: MODEL := granite-350M Q8_0
build/models/granite-350m-f32.gguf: MODEL := granite-350M F32
$(patsubst %,build/models/%.gguf,demo demo-f32 smollm2-360m smollm2-1.7B granite-350m granite-350m-f32): tools/convert_model.py \
		tools/checkpoint.py | build/python/.ready
	$(CONVERT) $(MODEL) $@

# Only llama.cpp can make its K-quants.
build/models/smollm3-3b.gguf: tools/convert_model.py tools/checkpoint.py | build/python/.ready llama-tools
	$(CONVERT) smollm3-3B BF16 $@.bf16
	$(LLAMA)/bin/llama-quantize $@.bf16 $@ Q4_K_M $(JOBS) > $@.log 2>&1 || { tail $@.log; exit 1; }
	rm $@.bf16 $@.log

build/models/babbler.gguf: tools/babbler_model.py tools/random_model.py | build/python/.ready
	$(PYTHON) -m tools.babbler_model $@

build/models/polyglot.gguf: tools/polyglot_model.py tools/random_model.py | build/python/.ready llama
	$(PYTHON) -m tools.polyglot_model $(LLAMA)/source/models/templates $@

# llama.cpp's own tiny random model of each architecture that it knows.
build/models/architectures/.ready: env/llama.txt | llama-tools
	rm -rf $(@D) && mkdir -p $(@D) && $(LLAMA)/bin/test-llama-archs --seed 1 --out $(@D) > $(@D)/log 2>&1 && touch $@

build/models/families/.ready: $(addprefix tools/,model_families.py random_projectors.py babbler_model.py random_model.py) \
		| build/python/.ready
	$(PYTHON) -m tools.model_families $(@D) && touch $@

build/models/real/.ready: tools/convert_real_models.py | build/python/.ready
	$(PYTHON) -m tools.convert_real_models --longest-edge 512 $(@D) && touch $@

build/models/llama-1b-shape.gguf: tools/random_model.py | build/python/.ready
	$(PYTHON) -m tools.random_model $@

demo: all llama-stock build/python/.ready build/models/granite-350m.gguf
	@$(PYTHON) -m tools.demo build/kvsift $(LLAMA_SERVER) build/models/granite-350m.gguf

# Tests run side by side, so each takes one thread unless it asks for more, and those must not spin.
PYTEST = LLAMA_ARG_THREADS=1 OMP_WAIT_POLICY=passive $(PYTHON) -m pytest -n $(JOBS) --dist loadgroup
CTEST = $(BIN)ctest --parallel $(JOBS)
FUZZ = $(PYTHON) -m tools.fuzz build/sanitize/tests/fuzz/kvsift_fuzz

# The other folders watch processes through /proc, and mount disks.
MAC_TESTS := tests/parity tests/python tests/released tests/cli/test_formats.py tests/cli/test_whole_documents.py
test: python $(CONVERTERS) $(if $(IS_MAC),,build/services/.ready) models
	$(BUILD) --target kvsift_tests
	$(CTEST) --preset release --label-exclude slow
	$(PYTEST) -m 'not slow' $(if $(IS_MAC),$(MAC_TESTS))

$(addprefix test-,$(CXX_PARTS)): test-%: configure models
	$(BUILD) --target kvsift_$*_tests
	$(CTEST) --preset release --label-regex '^$*$$' --label-exclude slow

test-all: test test-slow test-arm test-portable test-macos test-sanitized test-threads

# With the files, reads and pages that a Mac has.
test-portable: export KVSIFT_PORTABLE := 1
test-portable: python $(CONVERTERS) models
	$(BUILD) --target kvsift_tests
	$(CTEST) --preset release --label-regex 'cache|exact|service|skim|store' --label-exclude slow
	$(PYTEST) -m 'not slow' $(MAC_TESTS) tests/cli/test_exact.py tests/cli/test_skim.py tests/server/test_same_bits.py

# Compiles every source with the headers of macOS and of this machine's libraries, and links none.
MACOS_OPTIONS = -S . --toolchain tests/macos/toolchain.cmake -DKVSIFT_LLAMA=$(LLAMA) -DCMAKE_UNITY_BUILD=ON \
	-DCMAKE_CXX_FLAGS=-Werror "-DCMAKE_PREFIX_PATH=$(PREFIXES)" -DKVSIFT_BUILD_PYTHON=ON \
	-DPython_EXECUTABLE=$(CURDIR)/$(PYTHON) -DPython_INCLUDE_DIR=$(CURDIR)/build/python/include/python3.11
test-macos: llama build/zig/.ready
	$(BIN)cmake -B build/macos -G Ninja -DCMAKE_MAKE_PROGRAM=$(BIN)ninja $(MACOS_OPTIONS)
	$(BIN)ninja -C build/macos -j $(JOBS) -k 0 $$($(BIN)ninja -C build/macos -t targets all | sed -n 's/\.o: CXX.*/.o/p')

test-slow: python $(CONVERTERS) debian-packages llama-tools llama-stock llama-vulkan build/python/.ray build/python/.clients \
		build/nvml/.ready build/services/.ready build/vulkan-driver/.ready models build/models/real/.ready build/models/architectures/.ready \
		build/models/granite-350m.gguf build/agents/.ready
	$(BUILD)
	$(CTEST) --preset release --label-regex slow
	$(PYTEST) -m slow

# On some Intel CPUs, LLVM's OpenMP leaks a block while it maps their cores.
test-sanitized test-sanitized-core fuzz: export KMP_TOPOLOGY_METHOD := flat

# The cache, the store and the scheduler.
test-sanitized-core: sanitized models
	$(BIN)cmake --build build/sanitize --parallel $(JOBS) --target $(patsubst %,kvsift_%_tests,cache exact service store)
	$(CTEST) --preset sanitize --label-regex 'cache|exact|service|store'

test-sanitized: test-sanitized-core $(CONVERTERS) debian-packages llama-stock build/python/.clients build/services/.ready
	$(BIN)cmake --build build/sanitize --parallel $(JOBS) --target kvsift_cli kvsift_tests kvsift_fuzz
	$(CTEST) --preset sanitize --label-exclude 'cache|exact|service|store'
	KVSIFT_SANITIZED=sanitize $(PYTEST) tests/server
	$(FUZZ)

fuzz: sanitized models
	$(BIN)cmake --build build/sanitize --parallel $(JOBS) --target kvsift_fuzz
	$(FUZZ) --seconds 600

test-arm: debian-packages build/arm-libraries/.ready $(TOOLCHAIN)
	@$(call CONFIGURE,build/arm,$(ARM_OPTIONS))
	$(BIN)cmake --build build/arm --parallel $(JOBS)
	$(BIN)ctest --test-dir build/arm --parallel $(JOBS) --output-on-failure

test-threads: llama build/python/.ready build/services/.ready models
	@$(call CONFIGURE,build/threads,--preset threads $(KVSIFT_OPTIONS))
	$(BIN)cmake --build build/threads --parallel $(JOBS) --target kvsift_cli kvsift_tests
	$(BIN)ctest --preset threads
	KVSIFT_SANITIZED=threads $(PYTEST) tests/server/test_load.py tests/server/test_snapshots.py

headline: all llama-stock build/python/.ready build/models/granite-350m.gguf build/models/smollm3-3b.gguf
	$(PYTHON) -m tools.headline build/kvsift $(LLAMA_SERVER) build/headline $(if $(IK),--ik '$(IK)') \
	  build/models/granite-350m.gguf,tokens=29200,own=2,prefills=2 \
	  build/models/smollm3-3b.gguf,tokens=32000,rounds=3,answer=96,short=1024

bench: all build/models/llama-1b-shape.gguf
	build/kvsift bench -m build/models/llama-1b-shape.gguf -d 64,8192,16384,32768 --fill -p 2 -n 2 -r 8 \
	  --method 'adakv(snapkv)' --ratio 0.875 -ctk q8_0 -ctv q8_0 --chart build/performance.svg

CALIBRATED := build/models/demo.cal.json build/models/demo.safetensors
$(CALIBRATED): build/models/demo.gguf | all
	build/kvsift calibrate -m $< -f examples/station-handbook.txt -o $@

quality: all $(CALIBRATED)
	build/kvsift eval -m build/models/demo.gguf -f examples/station-handbook.txt --task niah_multikey_1 --length 2200 \
	  --samples 9 --questions 4 -n 10 --method "$$(cat bench/quality-methods.txt)" --ratio 0.5,0.75 --chunk 0 -o build/quality

SAMPLES ?= 1
# PEER is another server's program and its flags, such as '../other/llama-server -ctk q8_0'.
COMPARE = $(PYTHON) -m tools.compare --samples $(SAMPLES) $(if $(PEER),--peer '$(PEER)') build/kvsift $(LLAMA_SERVER)
compare: all llama-stock build/models/smollm2-360m.gguf build/models/smollm2-1.7B.gguf
	$(COMPARE) build/models/smollm2-360m.gguf build/compare
	$(COMPARE) build/models/smollm2-1.7B.gguf build/compare --leading

# conda's compiler searches its environment unasked, so clang-tidy must be told where that is.
lint: python build/python/.ray build/python/.rattler build/lint/.ready
	@$(LINT)/clang-format --dry-run --Werror $(CXX_FILES)
	$(LINT)/actionlint
	$(LINT)/ruff format --check
	$(LINT)/ruff check
	$(LINT)/mypy --python-executable $(PYTHON)
	$(LINT)/python $(LINT)/run-clang-tidy -quiet -hide-progress -j $(JOBS) -p build -clang-tidy-binary $(LINT)/clang-tidy \
	  -extra-arg=-idirafter$(CURDIR)/$(ENV)/include
	$(LINT)/clang-tidy -quiet -p build cmake/llama/*.cc

format: build/lint/.ready
	@$(LINT)/clang-format -i $(CXX_FILES)
	$(LINT)/ruff check --fix-only
	$(LINT)/ruff format

clean:
	rm -rf build
