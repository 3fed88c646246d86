# A busy JSON topic, sent to the warehouse as compressed CSV so that fewer bytes travel.
#
# Message: {"sensor": 1, "celsius": 21.5, "note": "ok"}
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: readings, namespace: shop}
spec:
  source:
    brokers: ["kafka:9092"]
    topic: readings
  target:
    name: analytics
    database: shop
    table: readings
    secretRef: {name: doris-login}
  format:
    onMissingField: UseNull # CSV has no way to ask for a column's default.
  columns: [{name: sensor}, {name: celsius}, {name: note}]
  load:
    sendAs: Csv
    compression: Lz4
  batch: {maxInterval: 30s}
  metadataColumns: {batch: _batch} # A VARCHAR(128), from which a batch in doubt is settled.
