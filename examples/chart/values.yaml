image: nginx:1.27
replicas: 3
# Divided or Duplicated.
scheduling: Divided
