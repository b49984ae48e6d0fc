"""Runs exports in other runtimes, for the table in docs/deploy.md."""
