# A compacted topic mirrored in a unique-key table: a null value deletes the row that its key names.
#
# Message: {"id": 1, "name": "ada"}
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: profiles, namespace: shop}
spec:
  source:
    brokers: ["kafka:9092"]
    topic: profiles
  target:
    name: analytics
    database: shop
    table: profiles
    secretRef: {name: doris-login}
  tombstones: Delete
  schema: {onNewField: Halt} # Stop at a field that has no column, and do not drop it.
