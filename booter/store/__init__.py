"""Keeps addresses and records in SQLite or PostgreSQL, and notices when they are lost."""
