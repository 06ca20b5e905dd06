"""graphops' own files: locations, bundles, matrices, and the units of work that write them."""
