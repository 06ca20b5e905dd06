"""Which nodes and pairs are looked at. They are chosen before anything is embedded, so only those are written."""
