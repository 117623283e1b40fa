# Each target sets up what it needs. docs/install.md describes the targets and the variables.

# Set these on the command line. Compiler environments export the same names with other meanings.
BUILD = build
ROUTE =
CUDA =
CMAKE_ARGS =
ARGS =
PREFIX = /usr/local

# A compiler that reads LibTorch's headers takes about 3 GB.
JOBS ?= $(shell awk -v cores=$$(nproc) \
  '/^MemTotal/ { jobs = int($$2 / 3e6) + 1; print (jobs < cores ? jobs : cores) }' /proc/meminfo)
export DEPS ?= $(CURDIR)/.deps
export JOBS LIBTORCH ROUTE CUDA CMAKE_ARGS

BUILD_ENV = . $(abspath $(BUILD))/env.sh &&
COMPILE = $(BUILD_ENV) cmake --build $(BUILD) --parallel $(JOBS) --target
DEV_ENV = PATH="$(DEPS)/dev/bin:$$PATH" VITPAR_BUILD_DIR=$(abspath $(BUILD))

.PHONY: build demo test interop bench lint docs format fetch install package-test fetch-test bundle clean \
  bench-images setup-tests setup-dev setup-torchvision
.NOTPARALLEL:

build: fetch
	@$(COMPILE) vitpar_programs

demo: build
	@cat README.md docs/*.md LICENSE > $(BUILD)/demo.txt
	$(BUILD)/bin/pretrain_gpt --preset gpt-tiny --nproc 2 --data-path $(BUILD)/demo.txt \
	  --train-iters 1000 --sample-tokens 200
	$(BUILD)/bin/pretrain_vit --preset vit-tiny --nproc 2 --shapes-data --train-iters 300

# Tests of deadlines mostly wait, so one more runs than there are cores.
test: setup-tests
	@$(COMPILE) all
	@$(BUILD_ENV) ctest --test-dir $(BUILD) --parallel $$(($(JOBS) + 1)) --output-on-failure --timeout 900 $(ARGS)

package-test: build
	@$(BUILD_ENV) test/package/run.sh installed $(BUILD)
	@$(BUILD_ENV) test/package/run.sh git $(BUILD)

fetch-test: build
	@$(BUILD_ENV) test/package/fetched.sh $(BUILD)

# By default an idle OpenMP thread spins for 200 ms, which keeps a core busy through most tests.
interop: setup-tests setup-torchvision
	@$(COMPILE) vitpar_programs vitpar_interop vitpar_benchmarks_read_images
	@$(DEV_ENV) KMP_BLOCKTIME=1 pytest test/interop -rs $(ARGS)

bench: build setup-dev
	@$(COMPILE) vitpar_benchmarks
	@$(DEV_ENV) python bench/run.py $(ARGS)
ifeq ($(ARGS),)
	@for name in pipeline zero data fields sft generate layouts interfaces; do $(DEV_ENV) python bench/$$name.py || exit; done
	@$(MAKE) --no-print-directory bench-images
	@for program in $(filter-out bench/read_% bench/predict_runs,$(basename $(wildcard bench/*.cpp))); do \
	  $(BUILD)/$$program || exit; done
endif

bench-images: build setup-torchvision
	@$(COMPILE) vitpar_benchmarks_read_images
	@$(DEV_ENV) PYTHONPATH="$(DEPS)/torchvision" python bench/images.py $(ARGS)

lint: setup-tests setup-dev
	@$(DEV_ENV) scripts/lint.sh
	@$(DEV_ENV) scripts/tidy.sh $(BUILD) $(ARGS)

docs: setup-dev
	@mkdir -p $(BUILD) && $(DEV_ENV) doxygen docs/Doxyfile
	@echo "the API reference is $(BUILD)/reference/index.html"

format: setup-dev
	@$(DEV_ENV) scripts/lint.sh --fix

install: build
	@$(BUILD_ENV) cmake --install $(BUILD) --prefix $(PREFIX)

bundle:
	@scripts/gpu_bundle.sh $(BUILD)-wheel $(BUILD)-bundle

fetch:
	@scripts/setup.sh $(BUILD)

setup-tests:
	@scripts/setup.sh $(BUILD) --tests

setup-dev:
	@scripts/dev_env.sh

# conda-forge's builds lag behind PyTorch's. PyPI's stays outside the environment: beside a PyTorch
# without CUDA it fails to import, and transformers with it. Its minor version is PyTorch's plus 15.
setup-torchvision: setup-dev
	@minor=$$($(DEV_ENV) python -c \
	  'from importlib.metadata import version; print(int(version("torch").split(".")[1]) + 15)') && \
	if [ ! -d "$(DEPS)"/torchvision/torchvision-0.$$minor.*.dist-info ]; then \
	  rm -rf "$(DEPS)/torchvision" && $(DEV_ENV) python -m pip install --quiet --no-deps \
	    --target "$(DEPS)/torchvision" "torchvision==0.$$minor.*"; fi

clean:
	rm -rf $(BUILD)
