"""Datasets: their type, their readers, and synthetic noise."""
