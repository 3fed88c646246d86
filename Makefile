# docs/testing.md explains these targets.
# Cargo always gets --workspace, so that it picks one set of features and builds dependencies once.

# Words for the test binaries, such as part of a test's name.
FILTER ?=
# The server that the stand-in plays: Doris, StarRocks or another name in docs/stand-in.md.
export WAREHOUSE ?= Doris

# The cluster for `make conformance`. The shell's own USER is not meant.
conformance: export CONFORMANCE_FRONTEND = $(or $(FRONTEND),$(error set FRONTEND, such as http://doris-fe:8030))
conformance: export CONFORMANCE_ENGINE = $(or $(ENGINE),Doris)
conformance: export CONFORMANCE_QUERY_PORT = $(or $(QUERY_PORT),9030)
conformance: export CONFORMANCE_USER = $(if $(filter command,$(origin USER)),$(USER),root)
conformance: export CONFORMANCE_PASSWORD = $(value PASSWORD)

.NOTPARALLEL:
.PHONY: help demo test generate lint advisories unit integration e2e e2e-oldest image-test package-test cutover failover upgrade cdc old-kafka sim chaos soak fuzz bench outside conformance

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 14

demo: ## Copy three tables from change events into a stand-in warehouse; needs no cluster, root or JVM
	cargo run --example demo --no-default-features

test: ## Install what is needed and run all that CI runs: lint, unit, integration and e2e
	hack/test.sh

generate: ## Write the CRDs, JSON Schemas, reference pages and install.yaml
	hack/generate.sh

lint: ## Each language's linter, and cargo deny for licences, bans and sources
	hack/lint.sh

advisories: ## cargo deny for known vulnerabilities; fetches the RustSec database
	hack/deny.sh advisories

unit: ## Unit tests, examples in doc comments, and the short simulation
	cargo test --workspace --lib --bins --test simulation -- $(FILTER)
	cargo test --workspace --doc -- $(FILTER)

integration: ## Tests against a real Kafka broker, with the short chaos run
	hack/integration.sh $(FILTER)

e2e: ## Tests on a real Kubernetes cluster; needs root. KEEP=1 leaves it up
	hack/e2e.sh $(FILTER)

e2e-oldest: ## The same on the oldest Kubernetes that the chart accepts
	CLUSTER_VERSION=1.29.4 hack/e2e.sh $(FILTER)

image-test: ## Run the Dockerfile with buildah, on a stand-in for its first stage; needs root
	hack/image.sh

package-test: ## Install from the crate, Git, the chart and install.yaml, and run the quick start on each; needs root
	hack/package.sh

cutover: ## Take over 50 jobs from a model of Routine Load, under traffic; needs root
	hack/e2e.sh --ignored --nocapture fifty

failover: ## Stop, kill and freeze the operator's leader under load, and time each takeover; needs root
	hack/e2e.sh --ignored --nocapture failover

upgrade: ## Upgrade from the last release's own binary under load, and roll back: under run, and as root on a cluster
	hack/upgrade.sh

cdc: ## Real MySQL, PostgreSQL and Debezium into both engines, with `run` and on the cluster; needs root
	hack/kafka.sh with cargo test --workspace --test cdc -- --ignored --nocapture
	hack/e2e.sh --ignored --nocapture cdc::

old-kafka: ## The tests of reading and loading on Kafka 2.2, which has no topic ids to show a recreated topic
	hack/old-kafka.sh cargo test --workspace --test integration -- --include-ignored --test-threads 6 --skip recreated \
		$(or $(FILTER),readers::histories loading:: bad_rows::dead_letters handover:: replay:: audit:: many_tables::routing)

sim: ## The long simulation
	cargo test --release --workspace --test simulation -- --ignored --nocapture $(FILTER)

chaos: ## The long chaos run
	hack/kafka.sh with cargo test --release --workspace --test chaos -- --ignored --nocapture --skip soak $(FILTER)

soak: ## Thirty minutes of faults, with the loaders' memory, threads and files over time
	hack/kafka.sh with cargo test --release --workspace --test chaos -- --ignored --nocapture soak

outside: ## Others' clients against the stand-in, with their requests beside ours
	hack/outside.sh build
	hack/kafka.sh with cargo test --workspace --test outside -- --include-ignored --nocapture --test-threads 1 $(FILTER) \
		$(if $(DORIS_KAFKA_CONNECTOR_JAR),,--skip kafka_connector)
	@$(if $(DORIS_KAFKA_CONNECTOR_JAR),,echo "The Doris Kafka connector was not run: DORIS_KAFKA_CONNECTOR_JAR is not set.")

conformance: ## Check a real cluster: FRONTEND=URL USER= PASSWORD= [ENGINE=StarRocks]
	hack/kafka.sh with cargo test --workspace --test conformance -- --ignored --test-threads 1 $(FILTER)

fuzz: ## Fuzz the parsers, for 10 minutes a target
	hack/fuzz.sh $(FILTER)

bench: ## The benchmarks, in the release profile
	hack/kafka.sh with cargo bench --workspace --bench '*' -- $(FILTER)
