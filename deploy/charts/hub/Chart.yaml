apiVersion: v2
name: flotilla-hub
description: The hub of a Flotilla federation
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
