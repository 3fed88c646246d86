apiVersion: v2
name: routineload
description: Kafka to Apache Doris and StarRocks, exactly once, run by a Kubernetes operator
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [kafka, doris, stream-load, operator]
