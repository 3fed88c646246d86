# Canal flat messages into a unique-key table.
#
# Message: {"type": "INSERT", "isDdl": false, "data": [{"id": "1", "name": "pen"}], "old": null}
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: products, namespace: shop}
spec:
  source:
    brokers: ["kafka:9092"]
    topic: canal.products
  target:
    name: analytics
    database: shop
    table: products
    secretRef: {name: doris-login}
  format: {envelope: Canal}
  schema: {onNewField: Halt} # Stop at a field that has no column, and do not drop it.
