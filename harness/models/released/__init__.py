"""Readers of what earlier releases left in a cache, so that no call is paid for twice and no wrong reply is reused."""
