"""Running units of work: in this thread, on a thread pool, or as Ray tasks and actor calls.

A unit is a piece of work that is safe to run twice. A plan is a generator that yields units, and is sent their results.
"""
