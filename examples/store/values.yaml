image: nginx
tag: "1.27"
port: 80
# The fleet starts with this many Pods of web.
minReplicas: 4
greeting: hello
# The cluster that pulls its images from a mirror, and the mirror's host.
mirror:
  cluster: edge
  registry: mirror.example.com
