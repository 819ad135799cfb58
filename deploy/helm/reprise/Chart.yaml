apiVersion: v2
name: reprise
description: An LLM serving cluster that does not evaluate a prompt twice
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
