# Rows from Debezium's ExtractNewRecordState into a unique-key table. A tombstone or __deleted removes its row.
#
# Message: {"id": 1, "name": "Ada", "__deleted": "false"}
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: members, namespace: shop}
spec:
  source:
    brokers: ["kafka:9092"]
    topic: mysql.shop.members
  target:
    name: analytics
    database: shop
    table: members
    secretRef: {name: doris-login}
  format: {envelope: DebeziumFlattened}
  schema: {onNewField: Halt} # Stop at a field that has no column, and do not drop it.
