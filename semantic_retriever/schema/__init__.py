"""Mappings: parsing them, comparing them, and checking documents against them."""
