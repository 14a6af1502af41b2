# A chart with a policy, for the hub: helm install cafe examples/chart -n cafe --create-namespace --wait
apiVersion: v2
name: cafe
version: 1.0.0
