"""Stored responses: where they are kept, and in what form. It knows no HTTP route and no engine."""
