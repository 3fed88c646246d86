# Avro with no framing. Its schema is in schemas.yaml.
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: reviews, namespace: shop}
spec:
  source:
    brokers: ["kafka:9092"]
    topic: reviews
  target:
    name: analytics
    database: shop
    table: reviews
    secretRef: {name: doris-login}
  format:
    type: Avro
    schema:
      configMapRef: {name: schemas, key: review.avsc}
  schema: {onNewField: Halt} # Stop at a field that has no column, and do not drop it.
  metadataColumns: {batch: _batch} # A VARCHAR(128), from which a batch in doubt is settled.
