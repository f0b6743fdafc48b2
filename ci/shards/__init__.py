"""Splits the tests into configs and shards, runs a shard, and merges the shards' reports."""
