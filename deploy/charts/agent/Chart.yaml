apiVersion: v2
name: flotilla-agent
description: Registers a cluster with a Flotilla hub, and runs its agent
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.24.0-0"
