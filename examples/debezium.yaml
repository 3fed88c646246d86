# Debezium change events, with or without the schema envelope, into a unique-key table.
#
# Message: {"op": "u", "before": {"id": 1, "name": "ada"}, "after": {"id": 1, "name": "Ada"}}
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: customers, namespace: shop}
spec:
  source:
    brokers: ["kafka:9092"]
    topic: mysql.shop.customers
  target:
    name: analytics
    database: shop
    table: customers
    secretRef: {name: doris-login}
  format: {envelope: Debezium}
  schema: {onNewField: Halt} # Stop at a field that has no column, and do not drop it.
