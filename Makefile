TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
TRIPLE := $(shell uname -m)-unknown-linux-gnu
export PATH := $(HOME)/.cargo/bin:$(PATH):$(TARGET)/tools/bin:/usr/sbin:/sbin

# Mounting and running sandboxes need root. Building does not.
ifneq ($(shell id -u),0)
AS_ROOT := sudo --preserve-env env PATH=$(PATH)
export CARGO_TARGET_$(shell echo $(TRIPLE) | tr a-z- A-Z_)_RUNNER := $(AS_ROOT)
endif

# A test that needs one of these programs has it in its name.
OPTIONAL := chromium grpcurl npm
ABSENT = $(shell export PATH='$(PATH)'; for name in $(OPTIONAL); do command -v $$name >/dev/null || echo $$name; done)

# Tests that need what only an operator has: Firecracker, and the specification that comes with it.
SPECIFICATION := every_call_is_as_the_published_specification_has_it
UNSUPPLIED = firecracker:: $(if $(BERTH_FIRECRACKER_SPEC),,$(SPECIFICATION))

DEBUG_ONLY := failpoints:: an_update_outlasts_a_crash_a_late_call_and_a_move \
	processes_outlive_a_host_agent_that_dies_in_the_middle_of_a_first_scope \
	a_handover_that_is_cut_off_leaves_the_volume_closed
IN_CONTAINERS := compose:: kubernetes::

# Builds the programs and the black-box tests, optimized for long runs and for emulation, and names the tests.
BLACK_BOX := cargo build --locked --workspace --release --bins --test mesh --message-format json-render-diagnostics | \
	jq --slurp --exit-status --raw-output '.[] | select(.target.name == "mesh").executable'

PYTHON := $(TARGET)/tools/python/bin
# Root writes no cache into the checkout.
PYTEST = cd clients/python && $(AS_ROOT) env BERTH_BIN_DIR="$(TARGET)/debug" PYTHONDONTWRITEBYTECODE=1 \
	"$(PYTHON)/pytest" -p no:cacheprovider -m "$(MARKS)"
MARKS := not slow
# All Python but the tests.
TYPED = $(shell git ls-files --cached --others --exclude-standard '*.py' ':!clients/python/src' ':!**/tests/**')

.PHONY: setup packages python guest build release test test-python test-full test-firecracker lint lint-python \
	soak fuzz demo bench dist references generate

## Installs what is missing, and builds the static guest agent.
setup: guest

packages:
	scripts/install-packages "$(TARGET)/tools" $(PACKAGES)

## A virtual environment with the Python SDK, and the tools that check it.
python: packages
	scripts/install-python "$(TARGET)/tools"

guest: packages
	RUSTFLAGS="-C target-feature=+crt-static" \
		cargo build --locked --package berth-guest-agent --profile guest --target $(TRIPLE)
	install -D -C "$(TARGET)/$(TRIPLE)/guest/berth-guest-agent" "$(TARGET)/libexec/berth-guest-agent"

build: setup
	cargo build --locked --workspace --all-targets

release: setup
	cargo build --locked --workspace --release

## Unit tests, and black-box tests against a real mesh. A failure is printed as it happens. Python's
## follow, unless TESTS names some of Rust's.
test: build python
	scripts/references "$(TARGET)/debug" --check
	@for name in $(ABSENT); do echo "skipping the tests named $$name: it is not installed"; done
	@echo "skipping the tests named firecracker::, which make test-firecracker runs"
	$(if $(BERTH_FIRECRACKER_SPEC),,@echo "skipping $(SPECIFICATION): BERTH_FIRECRACKER_SPEC is not set")
	cargo test --locked --workspace --no-fail-fast -- --nocapture $(addprefix --skip ,$(ABSENT) $(UNSUPPLIED)) $(TESTS)
	$(if $(filter-out --include-ignored,$(TESTS)),,$(PYTEST))

## Python's tests alone. TESTS has arguments for pytest, and MARKS= adds the slow ones.
test-python: build python
	$(PYTEST) $(TESTS)

## The same, with the slow tests and the demo.
test-full: PACKAGES = --kubernetes
test-full: MARKS =
test-full: override TESTS += --include-ignored
test-full: test demo

## The soak test, with a new seed unless BERTH_TEST_SEED gives one, until FAULTS have been injected.
soak: setup
	tests=$$($(BLACK_BOX)) && cd integration && $(AS_ROOT) env BERTH_SOAK_FAULTS=$(or $(FAULTS),2000) \
		BERTH_TEST_SEED=$${BERTH_TEST_SEED:-$$(date +%s)} "$$tests" --nocapture soak::

## Fuzzes each of PARSERS for SECONDS, with cargo-fuzz. What it learns is kept for the next run.
fuzz: packages
	for parser in $(or $(PARSERS),guest manifest policy proxy tarball tree); do \
		export BERTH_FUZZ_CORPUS="$(TARGET)/fuzz/$$parser" && mkdir -p "$$BERTH_FUZZ_CORPUS" && \
		cargo fuzz run --fuzz-dir integration/fuzz --dev --sanitizer none --target-dir "$(TARGET)/fuzz/build" \
			--features target,libfuzzer-sys/link_libfuzzer parsers "$$BERTH_FUZZ_CORPUS" -- \
			-max_total_time=$(or $(SECONDS),60) -timeout=10 -rss_limit_mb=512 || exit; \
	done

## The black-box tests under Firecracker. BERTH_FIRECRACKER and BERTH_JAILER name its programs.
test-firecracker: setup
	@for name in $(ABSENT); do echo "skipping the tests named $$name: it is not installed"; done
	@echo "skipping $(DEBUG_ONLY): only a debug build has failpoints"
	@echo "skipping the tests named while_runsc, which hold runsc up"
	@echo "skipping soak::, which three emulated hosts are too slow for"
	@echo "skipping $(IN_CONTAINERS): their hosts run gVisor, in Docker"
	tests=$$($(BLACK_BOX)) && $(AS_ROOT) scripts/test-firecracker "$(TARGET)" "$$tests" $(addprefix --skip ,$(ABSENT) $(DEBUG_ONLY) $(IN_CONTAINERS) while_runsc soak::) $(TESTS)

lint: lint-python
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --features berth-fuzz/target -- -D warnings
	scripts/check-protos
	shellcheck $(filter-out %.py,$(wildcard scripts/*)) deploy/run-host deploy/debian/postinst deploy/debian/prerm deploy/debian/postrm integration/tests/kubernetes/node .ci/run

lint-python: python
	"$(PYTHON)/python" clients/python/generate.py --check
	"$(PYTHON)/python" scripts/chart.py --check
	"$(PYTHON)/ruff" check
	"$(PYTHON)/ruff" format --check
	"$(PYTHON)/mypy" --config-file clients/python/pyproject.toml --cache-dir "$(TARGET)/mypy" clients/python/src $(TYPED)

demo: release
	$(AS_ROOT) scripts/demo "$(TARGET)"

bench: release python
	$(AS_ROOT) env BERTH_BENCH_PYTHON="$(PYTHON)/python" "$(TARGET)/release/berth" bench $(NAME)

## The Debian package and the tarball, in target/dist.
dist: release
	rm -rf "$(TARGET)/dist"
	scripts/dist "$(TARGET)/release" "$(TARGET)/dist"

## Rewrites docs/api.md and docs/settings.md, which `make test` checks.
references: build
	scripts/references "$(TARGET)/debug"

## Rewrites the Python SDK's gRPC code, its sync form and the benchmarks' chart, which `make lint` checks.
generate: python
	"$(PYTHON)/python" clients/python/generate.py
	"$(PYTHON)/python" scripts/chart.py
