resources: [orders.yaml]
configMapGenerator:
  - name: orders
    literals: [DATABASE=db.central.example.com]
    options:
      labels: {config: orders}
