# Aliyun's ApsaraMQ for Kafka, on its SSL endpoint. kafka-ca has Aliyun's CA certificate as ca.crt, and
# kafka-login has username and password.
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: orders, namespace: shop}
spec:
  source:
    brokers: ["alikafka-post-cn-abc123-1.alikafka.aliyuncs.com:9093"]
    topic: orders
    tls:
      caSecretRef: {name: kafka-ca}
      # The brokers' certificate is not for their host names.
      verifyHostname: false
    sasl:
      mechanism: PLAIN
      secretRef: {name: kafka-login}
  target:
    name: analytics
    database: shop
    table: orders
    secretRef: {name: doris-login}
  schema: {onNewField: Halt} # Stop at a field that has no column, and do not drop it.
  metadataColumns: {batch: _batch} # A VARCHAR(128), from which a batch in doubt is settled.
