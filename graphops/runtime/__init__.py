"""The storage and execution model that every stage of a job shares.

A *unit* is an idempotent task. It writes one data file, a *bundle*, and then a commit record, a *receipt*, so an
interrupted job resumes from the units that have no receipt. A *plan* is a generator that yields units in dependency
order. A *workspace* gives a plan its scratch folder, device and memory budget.
"""
