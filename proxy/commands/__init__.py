"""The subcommands of `toolmend`. Each has an options model, and a `run` that returns the exit status."""
