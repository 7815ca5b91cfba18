"""Pure rules and the data they work on. Nothing here does I/O."""
