resources: [../base, policies.yaml]
