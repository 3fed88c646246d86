# The manifests that the loader in compose.yaml runs.
apiVersion: routineload.dev/v1alpha1
kind: LoadTarget
metadata: {name: analytics}
spec:
  frontends: ["http://127.0.0.1:8030"]
---
apiVersion: v1
kind: Secret
metadata: {name: doris-login, namespace: shop}
stringData: {username: loader, password: change-me}
---
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: orders, namespace: shop}
spec:
  source: {brokers: ["127.0.0.1:9092"], topic: orders}
  target: {name: analytics, database: shop, table: orders, secretRef: {name: doris-login}}
  batch: {maxInterval: 1s}
  schema: {onNewField: Halt}
  metadataColumns: {batch: _batch, partition: _partition, offset: _offset}
