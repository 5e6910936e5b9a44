apiVersion: v2
name: airlock
description: An Airlock server whose sandboxes are pods
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
