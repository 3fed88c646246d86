# Confluent Cloud with OAuth. The Secret has the keys clientId and clientSecret.
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: orders, namespace: shop}
spec:
  source:
    brokers: ["pkc-abc12.eu-west-1.aws.confluent.cloud:9092"]
    topic: orders
    tls: {}
    sasl:
      mechanism: OAUTHBEARER
      secretRef: {name: orders-client}
      oauth:
        tokenUrl: https://login.example.com/oauth2/token
        extensions: {logicalCluster: lkc-abc123, identityPoolId: pool-xyz}
  target:
    name: analytics
    database: shop
    table: orders
    secretRef: {name: doris-login}
  schema: {onNewField: Halt} # Stop at a field that has no column, and do not drop it.
  metadataColumns: {batch: _batch} # A VARCHAR(128), from which a batch in doubt is settled.
