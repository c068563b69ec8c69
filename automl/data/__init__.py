"""Reads tables, learns their schema, encodes them and checks them for traps."""
