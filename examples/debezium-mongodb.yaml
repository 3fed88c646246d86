# Debezium's MongoDB events into a unique-key table.
#
# Message: {"op": "c", "after": "{\"_id\": {\"$numberLong\": \"1\"}, \"name\": \"Ada\"}", "source": {"connector": "mongodb"}}
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: profiles, namespace: shop}
spec:
  source:
    brokers: ["kafka:9092"]
    topic: mongo.shop.profiles
  target:
    name: analytics
    database: shop
    table: profiles
    secretRef: {name: doris-login}
  format: {envelope: Debezium}
  columns:
    - {name: id, path: $._id}
  otherColumns: ByName
  schema: {onNewField: Halt} # Stop at a field that has no column, and do not drop it.
