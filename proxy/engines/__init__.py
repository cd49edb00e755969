"""One recipe for each engine, to get the tools into the prompt and the raw text out."""
