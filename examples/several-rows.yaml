# Several rows in one message, under different keys.
#
# Message: {"session": "s-1", "clicks": [{"id": 1, "url": "/a"}, {"id": 2, "url": "/b"}], "view": {"id": 3, "url": "/"}}
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: page-events, namespace: shop}
spec:
  source:
    brokers: ["kafka:9092"]
    topic: page-events
  target:
    name: analytics
    database: shop
    table: page_events
    secretRef: {name: doris-login}
  format:
    roots: [$.clicks, $.view]
    outerArray: true
  columns:
    - name: id
    - name: url
    - name: session
      path: $$.session # $ is the row, and $$ the message.
  metadataColumns: {batch: _batch} # A VARCHAR(128), from which a batch in doubt is settled.
