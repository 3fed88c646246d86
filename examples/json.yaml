# JSON whose keys are the names of the columns.
#
# Message: {"id": 1, "customer": "ada", "total": 19.90}
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: orders, namespace: shop}
spec:
  source:
    brokers: ["kafka:9092"]
    topic: orders
  target:
    name: analytics
    database: shop
    table: orders
    secretRef: {name: doris-login}
  # Optional. With it, a batch whose outcome the warehouse has forgotten is settled from the table.
  metadataColumns: {batch: _batch}
  schema: {onNewField: Halt} # Stop at a field that has no column, and do not drop it.
