# TEST=name runs the tests whose names hold it. KEEP=1 leaves the demo's cluster running.
export TEST_TOOLS ?= $(CURDIR)/target/tools

.PHONY: demo test test-node test-install test-upgrade soak bench fuzz lint

demo:
	@scripts/tools "$(TEST_TOOLS)" control-plane
	@cargo build --locked --bin restamp --example demo
	@cargo run --locked --quiet --example demo -- $(if $(KEEP),--keep)

# The control planes and most tools are Go programs, and would spend much of the run collecting garbage.
test:
	scripts/tools "$(TEST_TOOLS)" control-plane gitops terraform release
	cargo test --locked --no-run
	GOGC=300 scripts/sealed cargo test --locked --offline -- $(TEST)

test-node:
	scripts/tools "$(TEST_TOOLS)" control-plane node
	tests/node/run

test-install:
	scripts/tools "$(TEST_TOOLS)" control-plane
	scripts/test-install

test-upgrade:
	scripts/tools "$(TEST_TOOLS)" control-plane
	scripts/test-upgrade

soak:
	scripts/tools "$(TEST_TOOLS)" control-plane gitops
	cargo test --locked --no-run
	SOAK_OPERATIONS=$${SOAK_OPERATIONS:-10000} scripts/sealed cargo test --locked --offline --test cluster -- soak

# It measures the binary of the image. RELOADER_BIN and WAVE_BIN add those tools, and PART picks parts.
HOST = $(shell rustc --print host-tuple)
RELEASE = RUSTFLAGS="-C target-feature=+crt-static" cargo build --locked --release --target $(HOST) --target-dir target/image
bench:
	scripts/tools "$(TEST_TOOLS)" control-plane
	$(RELEASE) --example bench
	$(RELEASE) --bin restamp
	scripts/sealed target/image/$(HOST)/release/examples/bench $(PART)

.fuzz/Cargo.lock: Cargo.lock
	cp $< $@

# It takes cargo-fuzz and a C++ compiler. Each target gets FUZZ_SECONDS, and what fails is kept in .fuzz/artifacts.
# The model has no unsafe code, so no sanitizer is needed, and no nightly toolchain.
FUZZ_SECONDS ?= 60
FUZZ_TARGETS ?= annotations record pins
fuzz: .fuzz/Cargo.lock
	for target in $(FUZZ_TARGETS); do \
		mkdir -p .fuzz/corpus/$$target; \
		cargo fuzz run --fuzz-dir .fuzz --sanitizer none --codegen-units 16 --target-dir target/fuzz \
			$$target .fuzz/corpus/$$target .fuzz/seeds/$$target \
			-- -max_total_time=$(FUZZ_SECONDS) -max_len=8192 -timeout=10 -print_final_stats=1 || exit; \
	done

lint: .fuzz/Cargo.lock
	scripts/tools "$(TEST_TOOLS)" lint
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo fmt --check --manifest-path .fuzz/Cargo.toml
	cargo clippy --manifest-path .fuzz/Cargo.toml --target-dir target --no-default-features -- -D warnings
	"$(TEST_TOOLS)/bin/shellcheck" .ci/run scripts/* tests/node/*
	"$(TEST_TOOLS)/bin/actionlint" -shellcheck "$(TEST_TOOLS)/bin/shellcheck" .github/workflows/*
