"""Putting requests to an engine both directly and through toolmend, for `doctor` and `compare`."""
