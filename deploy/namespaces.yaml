apiVersion: v1
kind: Namespace
metadata:
  name: conveyor
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# Whoever can make a Job can mount any Secret beside it, so pods are kept apart from the board's.
apiVersion: v1
kind: Namespace
metadata:
  name: conveyor-pods
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# A pod calls the board, and nothing needs to call a pod.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: no-ingress
  namespace: conveyor-pods
spec:
  podSelector: {}
  policyTypes: [Ingress]
