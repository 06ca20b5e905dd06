"""`graphops check`: compares a run with the earlier runs of its job, to find regressions.

A run is called a *night*, and the one being checked is *tonight*. A *good* night is one whose verdict was `fine`, and
the *baseline* is the latest good nights. A *figure* is any named number that is compared, such as a score or a count.
"""
