"""Summaries, figures and tables, made from saved records alone."""
