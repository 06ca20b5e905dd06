"""`graphops update`: a night that reads only the new files, or else recomputes everything and says why."""
