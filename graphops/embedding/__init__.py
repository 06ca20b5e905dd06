"""Candidates, the expressions that they stand for, and the evaluation of those."""
