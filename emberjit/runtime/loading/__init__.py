"""From what a user or a script gives as code to what a VM runs."""
