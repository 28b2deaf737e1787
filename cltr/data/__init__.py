"""Readers, and the containers for candidates and click logs."""
