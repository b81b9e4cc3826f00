"""What a search for objects found, as words, tables, maps and pictures."""
