apiVersion: v2
name: berth
description: The control services of one Berth mesh. Its hosts, Postgres, Redis and bucket are outside.
type: application
version: 0.1.0
appVersion: 0.1.0
# For the sleep before a pod stops.
kubeVersion: ">=1.30.0-0"
