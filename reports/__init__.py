"""What a run recorded, as numbers, tables, plots and files."""
