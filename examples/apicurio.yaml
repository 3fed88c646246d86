# Avro from the serializer of Apicurio Registry 3.
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: returns, namespace: shop}
spec:
  source:
    brokers: ["kafka:9092"]
    topic: returns
  target:
    name: analytics
    database: shop
    table: returns
    secretRef: {name: doris-login}
  format:
    type: Avro
    framing: Apicurio3
    registry:
      url: http://apicurio:8080/apis/registry/v3
  schema: {onNewField: Halt} # Stop at a field that has no column, and do not drop it.
  metadataColumns: {batch: _batch} # A VARCHAR(128), from which a batch in doubt is settled.
