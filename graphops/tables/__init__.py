"""Reads a relational database, and computes point-in-time features along its foreign keys.

A *question* is one example: an entity, such as a customer, at a cutoff time. Its features may read only rows from
before that cutoff. Throughout this package, `of` is the name of the entity table, a *link* is a foreign key, and a
*clock* is a table's time column with the format in which it is written.

A good order in which to read the modules is `dataset` (the schema), `scan` and `joins` (lazy, sharded tables), `paths`
(which joins are made), `history` (aggregates up to a cutoff) and `describe` (the features).
"""
