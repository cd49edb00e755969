"""The ways to serve a request that has been let in: mend it, observe it, or relay it."""
