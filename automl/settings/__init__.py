"""Every option, declared once. Flags, keywords and config keys all come from these classes."""
