apiVersion: v2
name: aqml
description: An AutoQML search service, with its Ray cluster and PostgreSQL
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
