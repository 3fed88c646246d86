# Messages that cannot be loaded go to another topic, which must exist, and the job goes on.
# After a fix, `routineload redrive orders -n shop` loads them.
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
  errors:
    onBadRow: DeadLetter
    deadLetterTopic: orders.dead
    # Optional. A partition halts when more than 5% of its messages are bad, beyond a burst of 1,000.
    maxBadRatio: 0.05
    maxBadRows: 1000
  schema: {onNewField: Halt} # Stop at a field that has no column, and do not drop it.
  metadataColumns: {batch: _batch} # A VARCHAR(128), from which a batch in doubt is settled.
