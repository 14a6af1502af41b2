# Each cluster pulls the images of examples/web.yaml from the mirror of its own region. Try it first:
#   flotilla plan -f examples/mirror.yaml
apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata:
  name: mirror
  namespace: shop
  annotations:
    flotilla.io/variables: "true"
spec:
  resourceSelectors:
    - apiVersion: apps/v1
      kind: Deployment
  overrideRules:
    - overriders:
        imageOverrider:
          - component: Registry
            operator: replace
            value: ${cluster.region:-global}.mirror.example.com
