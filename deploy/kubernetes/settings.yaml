apiVersion: v1
kind: Namespace
metadata:
  name: bramka
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: bramka
data:
  TEMPORAL_ADDRESS: temporal-frontend.temporal:7233
  TEMPORAL_NAMESPACE: default
  BRAMKA_INBOX_URL: https://approvals.example.com
  OTEL_EXPORTER_OTLP_ENDPOINT: http://collector.observability:4318
  OTEL_EXPORTER_OTLP_PROTOCOL: http/protobuf
