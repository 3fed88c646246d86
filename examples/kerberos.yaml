# Kafka with Kerberos. Create the Secret with:
#   kubectl create secret generic orders-keytab -n shop --from-file=keytab=orders.keytab
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: orders, namespace: shop}
spec:
  source:
    # The host names in the brokers' principals, such as kafka/kafka-1.example.com.
    brokers: ["kafka-1.example.com:9092"]
    topic: orders
    sasl:
      mechanism: GSSAPI
      secretRef: {name: orders-keytab}
      kerberos:
        principal: orders@EXAMPLE.COM
        kdcs: ["kdc-1.example.com:88", "kdc-2.example.com:88"]
  target:
    name: analytics
    database: shop
    table: orders
    secretRef: {name: doris-login}
  schema: {onNewField: Halt} # Stop at a field that has no column, and do not drop it.
  metadataColumns: {batch: _batch} # A VARCHAR(128), from which a batch in doubt is settled.
