"""The automl command: one module a subcommand, which only parses and prints."""
