# The schemas that the examples with no registry name.
apiVersion: v1
kind: ConfigMap
metadata: {name: schemas, namespace: shop}
data:
  visit.proto: |
    syntax = "proto3";
    package shop;

    import "google/protobuf/timestamp.proto";

    message Visit {
      int64 id = 1;
      string url = 2;
      google.protobuf.Timestamp at = 3;
    }
  review.avsc: |
    {"type": "record", "name": "Review", "fields": [{"name": "id", "type": "long"}, {"name": "text", "type": "string"}]}
