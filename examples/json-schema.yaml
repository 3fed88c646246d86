# JSON from Confluent's JSON Schema serializer. The job drops the schema's id, and needs no registry.
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: notes, namespace: shop}
spec:
  source:
    brokers: ["kafka:9092"]
    topic: notes
  target:
    name: analytics
    database: shop
    table: notes
    secretRef: {name: doris-login}
  format: {framing: Confluent}
  schema: {onNewField: Halt} # Stop at a field that has no column, and do not drop it.
  metadataColumns: {batch: _batch} # A VARCHAR(128), from which a batch in doubt is settled.
