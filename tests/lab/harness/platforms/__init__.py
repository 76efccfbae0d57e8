"""Platforms that roll their own containers: Kubernetes and Cloud Foundry."""
