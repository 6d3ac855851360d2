"""Notices that the database has lost state, and puts back what this head knew."""
