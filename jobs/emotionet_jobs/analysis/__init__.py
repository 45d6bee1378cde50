"""What only reads: queries, status, exports and the inspection of single files."""
