# Protobuf with no framing. Its schema is in schemas.yaml.
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: visits, namespace: shop}
spec:
  source:
    brokers: ["kafka:9092"]
    topic: visits
  target:
    name: analytics
    database: shop
    table: visits
    secretRef: {name: doris-login}
  format:
    type: Protobuf
    schema:
      configMapRef: {name: schemas, key: visit.proto}
      message: shop.Visit # Only if the file has several types.
  schema: {onNewField: Halt} # Stop at a field that has no column, and do not drop it.
  metadataColumns: {batch: _batch} # A VARCHAR(128), from which a batch in doubt is settled.
