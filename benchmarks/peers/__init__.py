"""This package beside scimba, jinns, DeepXDE and PINA.

The peers come with `pip install -e ".[peers]"`. Run it on an otherwise idle machine.
"""
