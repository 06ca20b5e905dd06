"""Users' tables, and graphops' own files."""
