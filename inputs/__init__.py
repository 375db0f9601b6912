"""Reading what users write: files, tables, traffic and the spelling of keys."""
