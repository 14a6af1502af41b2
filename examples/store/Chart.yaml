apiVersion: v2
name: store
description: A whole application under one policy, for docs/applications.md
version: 1.0.0
