"""Decides what follows a failed attempt, and remembers what each endpoint has shown."""
