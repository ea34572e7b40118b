"""Users' files to examples, in plain Python."""
