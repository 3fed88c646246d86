#!/usr/bin/env bash
# The oldest Kafka that is supported, with its ZooKeeper, run from its Maven jars.
#
#   old-kafka.sh COMMAND...    run COMMAND beside a new broker, named in $ROUTINELOAD_TEST_KAFKA
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"
(($#)) || usage

KAFKA=$CACHE/old-kafka-$(fingerprint <"$HACK/old-kafka/pom.xml")
need java default-jre-headless
install_once "$KAFKA" maven_jars "$HACK/old-kafka/pom.xml" "$KAFKA/libs"

scratch=$(mktemp -d -t routineload-kafka.XXXXXX)
servers=()
trap 'kill -s KILL "${servers[@]}" 2>/dev/null || true; wait 2>/dev/null; rm -rf "$scratch"' EXIT
zookeeper_port=$(free_port)
address=127.0.0.1:$(free_port)

printf '%s\n' log4j.rootLogger=WARN,out log4j.logger.kafka.server.KafkaServer=INFO \
  log4j.appender.out=org.apache.log4j.ConsoleAppender \
  log4j.appender.out.layout=org.apache.log4j.SimpleLayout >"$scratch/log4j.properties"
printf '%s\n' "dataDir=$scratch/zookeeper" clientPortAddress=127.0.0.1 "clientPort=$zookeeper_port" \
  admin.enableServer=false >"$scratch/zookeeper.properties"
{
  cat "$HACK/kafka/server.properties"
  printf '%s\n' "log.dirs=$scratch/data" "listeners=PLAINTEXT://$address" \
    "zookeeper.connect=127.0.0.1:$zookeeper_port" zookeeper.connection.timeout.ms=60000 zookeeper.session.timeout.ms=60000
} >"$scratch/server.properties"

start() {
  setpriv --pdeathsig KILL java -Xmx768m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData \
    -cp "$scratch:$KAFKA/libs/*" "$@" >>"$scratch/log" 2>&1 &
  servers+=($!)
}
start org.apache.zookeeper.server.ZooKeeperServerMain "$scratch/zookeeper.properties"
start kafka.Kafka "$scratch/server.properties"
if ! await 120 grep -qs 'KafkaServer.* started' "$scratch/log"; then
  tail -n 40 "$scratch/log" >&2
  die "Kafka did not start."
fi
ROUTINELOAD_TEST_KAFKA=$address "$@"
