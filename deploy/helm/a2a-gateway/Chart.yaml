apiVersion: v2
name: a2a-gateway
description: A gateway that owns your A2A agents' tasks
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
