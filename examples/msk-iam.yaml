# Amazon MSK with IAM access control, as the pods' ServiceAccount. docs/kafka-services.md has that
# ServiceAccount, and the right to it that the operator needs.
apiVersion: routineload.dev/v1alpha1
kind: RoutineLoadJob
metadata: {name: orders, namespace: shop}
spec:
  source:
    brokers: ["b-1.shop.abc123.c2.kafka.eu-west-1.amazonaws.com:9098"]
    topic: orders
    tls: {}
    sasl:
      mechanism: AWS_MSK_IAM
      # Or access keys, with or without a role: secretRef: {name: aws-keys}
      aws:
        region: eu-west-1
        roleArn: arn:aws:iam::123456789012:role/orders
        stsUrl: https://sts.eu-west-1.amazonaws.com
  target:
    name: analytics
    database: shop
    table: orders
    secretRef: {name: doris-login}
  podTemplate: {serviceAccountName: msk-loader}
  schema: {onNewField: Halt} # Stop at a field that has no column, and do not drop it.
  metadataColumns: {batch: _batch} # A VARCHAR(128), from which a batch in doubt is settled.
