# Azure Event Hubs. In the Secret, username is $ConnectionString and password is the connection string.
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: orders, namespace: shop}
spec:
  source:
    brokers: ["shop.servicebus.windows.net:9093"]
    topic: orders
    tls: {}
    sasl:
      mechanism: PLAIN
      secretRef: {name: kafka-login}
    maxMarkerBytes: 1024
    # Azure drops a connection that is idle for four minutes.
    properties: {connections.max.idle.ms: "180000"}
  target:
    name: analytics
    database: shop
    table: orders
    secretRef: {name: doris-login}
  errors:
    onBadRow: DeadLetter
    deadLetterTopic: orders-dead
    deadLetterCompression: None
  schema: {onNewField: Halt} # Stop at a field that has no column, and do not drop it.
  metadataColumns: {batch: _batch} # A VARCHAR(128), from which a batch in doubt is settled.
