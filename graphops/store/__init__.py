"""graphops' own files: locations, and bundles with their checksums."""
