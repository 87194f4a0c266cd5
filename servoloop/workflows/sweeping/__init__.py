"""`sweep`, and the parts of it that run on Ray's nodes."""
