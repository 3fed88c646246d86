# Avro with a Confluent-compatible schema registry. Fields find their columns by name.
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: shipments, namespace: shop}
spec:
  source:
    brokers: ["kafka:9092"]
    topic: shipments
  target:
    name: analytics
    database: shop
    table: shipments
    secretRef: {name: doris-login}
  format:
    type: Avro
    registry:
      url: http://schema-registry:8081
      secretRef: {name: registry-login} # Only for a registry that wants a login.
  schema: {onNewField: Halt} # Stop at a field that has no column, and do not drop it.
  metadataColumns: {batch: _batch} # A VARCHAR(128), from which a batch in doubt is settled.
