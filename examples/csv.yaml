# CSV with quotes. A message may hold several lines.
#
# Message: 1,ignored,"Lovelace, Ada",19.90
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: payments, namespace: shop}
spec:
  source:
    brokers: ["kafka:9092"]
    topic: payments
  target:
    name: analytics
    database: shop
    table: payments
    secretRef: {name: doris-login}
  format:
    type: Csv
    separator: ","
    enclose: '"'
    emptyAsNull: true
  columns: # Every field, in order. One that is not in the table is passed over.
    - name: id
    - name: unused
    - name: customer
    - name: total
  metadataColumns: {batch: _batch} # A VARCHAR(128), from which a batch in doubt is settled.
