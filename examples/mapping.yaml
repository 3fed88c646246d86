# Nested JSON, mapped by path, with a computed column, a filter and parts of the Kafka message.
#
# Message: {"id": 1, "user": {"name": "ada"}, "cart": {"items": [{"sku": "A-1"}]}, "cents": 1990}
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: checkouts, namespace: shop}
spec:
  source:
    brokers: ["kafka:9092"]
    topic: checkouts
  target:
    name: analytics
    database: shop
    table: checkouts
    secretRef: {name: doris-login}
  columns:
    - name: id
    - name: customer
      path: $.user.name
      fallbackPaths: [$.guest]
    - name: first_sku
      path: $.cart.items[0].sku
    - name: cents # Not in the table: it only feeds the expression.
    - name: total
      expression: cents / 100
  where: total > 0
  metadataColumns:
    batch: _batch
    timestamp: sent_at
    headers: {trace_id: traceparent}
  load:
    timeZone: Asia/Shanghai
