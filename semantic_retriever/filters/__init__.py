"""Filters are parsed once into a tree, which the evaluator, masks and `where` clauses walk."""
