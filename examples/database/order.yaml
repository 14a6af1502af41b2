# What a member of the group team-orders applies to the hub, after platform.yaml. Then:
#   kubectl -n orders wait postgresqlinstance/orders-db --for=condition=Ready
apiVersion: v1
kind: Secret
metadata:
  name: orders-db-password
  namespace: orders
stringData:
  password: change-me
---
apiVersion: database.example.org/v1alpha1
kind: PostgreSQLInstance
metadata:
  name: orders-db
  namespace: orders
  labels:
    example.org/cluster: member1
spec:
  parameters:
    storageGB: 20
    passwordSecretRef: {name: orders-db-password, key: password}
  # Crossplane writes this Secret in the member, beside the workloads that use it.
  writeConnectionSecretToRef:
    name: orders-db-connection
