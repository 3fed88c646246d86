# Protobuf with a Confluent-compatible schema registry. Fields find their columns by name.
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: refunds, namespace: shop}
spec:
  source:
    brokers: ["kafka:9092"]
    topic: refunds
  target:
    name: analytics
    database: shop
    table: refunds
    secretRef: {name: doris-login}
  format:
    type: Protobuf
    registry:
      url: http://schema-registry:8081
  schema: {onNewField: Halt} # Stop at a field that has no column, and do not drop it.
  metadataColumns: {batch: _batch} # A VARCHAR(128), from which a batch in doubt is settled.
