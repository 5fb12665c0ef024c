"""The op suite: a table of cases, run on the device in child processes and traced to culprits."""
