"""Passes a reply through the guard, with the checks that need to know what was sent."""
