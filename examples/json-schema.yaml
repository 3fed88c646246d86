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
