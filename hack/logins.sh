#!/usr/bin/env bash
# What the tests of Kafka's logins need: MIT's KDC, and the token validators in hack/logins.
#
#   logins.sh install             fetch and build both
#   logins.sh classpath           print the validators' class path, for a broker
#   logins.sh krb5 PROGRAM ARG... become one of MIT's programs, such as krb5kdc or kadmin.local
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

VALIDATORS=$CACHE/validators-$(cat "$HACK"/logins/* | fingerprint)

# The two warnings left out are about others' jars.
build() {
  need mvn maven
  need javac default-jdk-headless
  mvn --batch-mode --quiet --file "$HACK/logins/pom.xml" dependency:copy-dependencies -DoutputDirectory="$VALIDATORS/libs"
  javac -J-XX:TieredStopAtLevel=1 -proc:none -Xlint:all,-path,-classfile -Werror \
    -cp "$VALIDATORS/libs/*" -d "$VALIDATORS/classes" "$HACK"/logins/*.java
  # The broker brings its own.
  rm "$VALIDATORS"/libs/{kafka-clients,slf4j}-*.jar
}

kerberos_tools() { conda_tools krb5 krb5=1.21.3; }

case ${1:-}:$# in
install:1)
  kerberos_tools
  install_once "$VALIDATORS" build
  ;;
classpath:1)
  install_once "$VALIDATORS" build
  echo "$VALIDATORS/classes:$VALIDATORS/libs/*"
  ;;
krb5:1) usage ;;
krb5:*)
  kerberos_tools
  PATH=${TOOL_PATH%/bin}/sbin:$TOOL_PATH:$PATH exec "${@:2}"
  ;;
*) usage ;;
esac
