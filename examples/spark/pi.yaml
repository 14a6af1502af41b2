# For `flotilla interpret`. To apply it, the hub needs the Spark operator's CRD.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: pi
  namespace: default
spec:
  type: Scala
  mode: cluster
  image: spark:3.5.3
  sparkVersion: 3.5.3
  mainClass: org.apache.spark.examples.SparkPi
  mainApplicationFile: local:///opt/spark/examples/jars/spark-examples.jar
  sparkConfigMap: spark-settings
  driver: {cores: 1, memory: 512m, serviceAccount: spark}
  executor: {instances: 3, cores: 2, memory: 4g}
