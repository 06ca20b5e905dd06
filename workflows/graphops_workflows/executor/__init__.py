"""Running units of work: in this thread, on a thread pool, or as Ray tasks and actor calls."""
