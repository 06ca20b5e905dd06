"""The job: its file, its checks, and what is known of it before it runs."""
