# Maxwell's events into a unique-key table.
#
# Message: {"database": "shop", "table": "brands", "type": "insert", "ts": 1, "data": {"id": 1, "name": "Acme"}}
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: brands, namespace: shop}
spec:
  source:
    brokers: ["kafka:9092"]
    topic: maxwell
  target:
    name: analytics
    database: shop
    table: brands
    secretRef: {name: doris-login}
  format: {envelope: Maxwell}
  select:
    - {path: $$.table, in: [brands]} # Maxwell writes all tables to one topic.
  schema: {onNewField: Halt} # Stop at a field that has no column, and do not drop it.
