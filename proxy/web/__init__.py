"""The HTTP side. Only this package imports FastAPI and uvicorn."""
