# GoldenGate's JSON events into a unique-key table. An update keeps the columns that it leaves out.
#
# Message: {"table": "SHOP.STAFF", "op_type": "I", "after": {"ID": 1, "NAME": "Ada"}}
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: staff, namespace: shop}
spec:
  source:
    brokers: ["kafka:9092"]
    topic: SHOP.STAFF
  target:
    name: analytics
    database: shop
    table: staff
    secretRef: {name: doris-login}
  format: {envelope: Ogg}
  load:
    partialUpdate: Flexible # Doris 3.1 or later. Not needed if GoldenGate sends whole rows.
  schema: {onNewField: Halt} # Stop at a field that has no column, and do not drop it.
