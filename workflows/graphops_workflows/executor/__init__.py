"""Where units run: in this process, or as Ray tasks and actor calls."""
