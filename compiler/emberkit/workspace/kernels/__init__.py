"""What jobs are written with. A job is a kernel that takes its workspace, and leaves its result in `output`."""
