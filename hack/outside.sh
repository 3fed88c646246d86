#!/usr/bin/env bash
# Other projects' Java clients, from their Maven jars, each with its driver in tests/outside/CLIENT.
#
#   outside.sh build                    fetch the jars, and compile the drivers with every warning an error
#   outside.sh run CLIENT CLASS ARG...  become one of that client's drivers
#   outside.sh connect FILE...          become a standalone Kafka Connect worker: its settings, then its connectors'
#
# The JVM is set to start quickly. JVM_OPTIONS replaces those settings.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

SOURCES=$HACK/../tests/outside
read -ra OPTIONS <<<"${JVM_OPTIONS:--Xmx768m -XX:+UseSerialGC -XX:TieredStopAtLevel=1}"
JAVA=(java "${OPTIONS[@]}" -XX:-UsePerfData -Dorg.slf4j.simpleLogger.defaultLogLevel=warn)

jars() { echo "$CACHE/$1-$(fingerprint <"$SOURCES/$1/pom.xml")"; }

classes() { echo "$(jars "$1")/classes-$(cat "$SOURCES/$1"/*.java | fingerprint)"; }

fetch() { maven_jars "$SOURCES/$1/pom.xml" "$(jars "$1")/libs"; }

# The two warnings left out are about others' jars, not about the driver.
compile() {
  need javac default-jdk-headless
  javac -J-XX:TieredStopAtLevel=1 -proc:none -Xlint:all,-path,-classfile -Werror \
    -cp "$(jars "$1")/libs/*" -d "$(classes "$1")" "$SOURCES/$1"/*.java
}

build() {
  install_once "$(jars "$1")" fetch "$1"
  install_once "$(classes "$1")" compile "$1"
}

case ${1-} in
build)
  for driver in "$SOURCES"/*/Load.java; do
    build "$(basename "$(dirname "$driver")")"
  done
  ;;
run)
  build "$2"
  exec "${JAVA[@]}" --add-opens java.base/java.util=ALL-UNNAMED \
    -cp "$(classes "$2"):$(jars "$2")/libs/*" "${@:3}"
  ;;
connect)
  install_once "$(jars kafka-connect)" fetch kafka-connect
  exec "${JAVA[@]}" -cp "$(jars kafka-connect)/libs/*" org.apache.kafka.connect.cli.ConnectStandalone "${@:2}"
  ;;
*) usage ;;
esac
