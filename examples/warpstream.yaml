# WarpStream, which reads a client's zone from its client.id. The Secret has username and password.
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: orders, namespace: shop}
spec:
  source:
    brokers: ["warpstream.example.com:9092"]
    topic: orders
    tls: {}
    sasl:
      mechanism: PLAIN
      secretRef: {name: kafka-login}
    clientIdSuffix: warpstream_az=us-east-1a
  target:
    name: analytics
    database: shop
    table: orders
    secretRef: {name: doris-login}
  podTemplate:
    nodeSelector: {topology.kubernetes.io/zone: us-east-1a}
  schema: {onNewField: Halt} # Stop at a field that has no column, and do not drop it.
  metadataColumns: {batch: _batch} # A VARCHAR(128), from which a batch in doubt is settled.
