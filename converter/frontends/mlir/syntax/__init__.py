"""Reads MLIR text into a tree. Each parser class builds on the one before it:

scanner, types, attributes, operations (the generic form), pretty (the dialects' own forms).
"""
