"""`python -m portfire.chat MODEL` talks to a language model that Transformers can load."""
