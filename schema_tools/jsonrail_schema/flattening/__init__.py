"""Multiplies out a tree's combinators, so that only plain shapes and unions of them remain."""
