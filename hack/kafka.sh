#!/usr/bin/env bash
# Apache Kafka for tests: a KRaft node, run from its Maven jars.
#
#   kafka.sh install              fetch the jars
#   kafka.sh with COMMAND...      run COMMAND beside a new broker, named in $ROUTINELOAD_TEST_KAFKA
#   kafka.sh run DIR HOST:PORT CONTROLLER_PORT [LISTENER]... [-- SETTING=VALUE...]
#                                 become a broker that keeps its data in DIR; each LISTENER
#                                 is NAME,PROTOCOL,HOST:PORT,ADVERTISED_HOST:PORT. Brokers that are given
#                                 one controller.quorum.voters, and a node.id each, form a cluster
#   kafka.sh tool CLASS ARG...    run one of Kafka's tools, such as TopicCommand,
#                                 GetOffsetShell or consumer.group.ConsumerGroupCommand
#
# KAFKA_EXTRA_CLASSPATH adds classes, such as a login's callback handler.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

KAFKA=$CACHE/kafka-$(fingerprint <"$HACK/kafka/pom.xml")
# A test broker lives for minutes on few cores: it should start quickly and compile little.
JAVA=(java -Xmx768m -Xms64m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData
  -Djava.net.preferIPv4Stack=true -cp "$KAFKA/libs/*${KAFKA_EXTRA_CLASSPATH:+:$KAFKA_EXTRA_CLASSPATH}"
  -Dorg.slf4j.simpleLogger.defaultLogLevel=warn
  -Dorg.slf4j.simpleLogger.showDateTime=true -Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS)

install() {
  need java default-jre-headless
  install_once "$KAFKA" fetch
}

fetch() {
  maven_jars "$HACK/kafka/pom.xml" "$KAFKA/libs"
  # Every broker starts from a copy of this empty log, which saves it a second JVM.
  settings "$KAFKA/empty" 127.0.0.1:9092 9093 >"$KAFKA/format.properties"
  "${JAVA[@]}" kafka.tools.StorageTool format --cluster-id "$(uuid <<<empty)" --config "$KAFKA/format.properties" >/dev/null
  # One start and stop records the classes in use; later brokers map them instead of parsing jars.
  (with_broker "-XX:ArchiveClassesAtExit=$KAFKA/classes.jsa" TERM true)
}

# An id in Kafka's form, 16 bytes in URL-safe Base64, that depends only on standard input.
uuid() { sha256sum | head -c16 | base64 | tr '+/' 'AB' | tr -d =; }

# setting NAME FILE: as for Kafka, the last value wins.
setting() { sed -n "s/^$1=//p" "$2" | tail -n1; }

settings() {
  local data=$1 address=$2 controller=127.0.0.1:$3 name protocol bound told
  local listeners=PLAINTEXT://$address advertised=PLAINTEXT://$address protocols=PLAINTEXT:PLAINTEXT
  shift 3
  while (($#)) && [[ $1 != -- ]]; do
    IFS=, read -r name protocol bound told <<<"$1"
    listeners+=,$name://$bound
    advertised+=,$name://$told
    protocols+=,$name:$protocol
    shift
  done
  [[ " $* " == *" process.roles=broker "* ]] || listeners+=,CONTROLLER://$controller
  cat "$HACK/kafka/server.properties"
  printf '%s\n' "log.dirs=$data" "controller.quorum.voters=1@$controller" \
    "listeners=$listeners" "advertised.listeners=$advertised" \
    "listener.security.protocol.map=$protocols,CONTROLLER:PLAINTEXT" "${@:2}"
}

# become_broker JVM_OPTION DIR ADDRESS...
become_broker() {
  local option=$1 dir=$2
  mkdir -p "$dir"
  settings "$dir/data" "${@:3}" >"$dir/server.properties"
  if [[ ! -d $dir/data ]]; then
    cp -r "$KAFKA/empty" "$dir/data"
    # The voters' addresses are what all brokers of a cluster share, and no other cluster does.
    printf '%s\n' version=1 "node.id=$(setting node.id "$dir/server.properties")" \
      "cluster.id=$(setting controller.quorum.voters "$dir/server.properties" | uuid)" \
      "directory.id=$(uuid <<<"$dir")" >"$dir/data/meta.properties"
  fi
  exec "${JAVA[@]}" "$option" -Xlog:cds=off -Xlog:cds+dynamic=off \
    -Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info kafka.Kafka "$dir/server.properties"
}

started_or_dead() { grep -qs 'Kafka Server started' "$1" || ! kill -0 "$2" 2>/dev/null; }

# with_broker JVM_OPTION STOP_SIGNAL COMMAND...
with_broker() {
  local address
  address=127.0.0.1:$(free_port)
  stop_signal=$2
  scratch=$(mktemp -d -t routineload-kafka.XXXXXX)
  # The parent-death signal covers a SIGKILL of this script, which no trap sees.
  JAVA=(setpriv --pdeathsig KILL "${JAVA[@]}")
  become_broker "$1" "$scratch" "$address" "$(free_port)" >"$scratch/log" 2>&1 &
  broker=$!
  trap 'kill -s "$stop_signal" "$broker" 2>/dev/null || true; wait "$broker" 2>/dev/null || true; rm -rf "$scratch"' EXIT
  if ! await 300 started_or_dead "$scratch/log" "$broker" || ! kill -0 "$broker" 2>/dev/null; then
    tail -n 40 "$scratch/log" >&2
    die "Kafka did not start. It needs Java 17 or later."
  fi
  ROUTINELOAD_TEST_KAFKA=$address "${@:3}"
}

case ${1:-}:$# in
install:1) install ;;
with:1 | run:[1-3] | tool:1) usage ;;
with:*)
  install
  with_broker "-XX:SharedArchiveFile=$KAFKA/classes.jsa" KILL "${@:2}"
  ;;
run:*)
  install
  become_broker "-XX:SharedArchiveFile=$KAFKA/classes.jsa" "${@:2}"
  ;;
tool:*)
  install
  exec "${JAVA[@]}" "org.apache.kafka.tools.$2" "${@:3}"
  ;;
*) usage ;;
esac
