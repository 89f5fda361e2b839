"""Reads a document that does not fit one request, and gives one answer.

1. `_outline` cuts the text into parts, at pages, headings and rows, and finds what each part needs from above it.
2. `_schemas` makes the output's schema one that a part can satisfy, and one for a group of its fields.
3. `_requests` asks for one part. If that is too much for the server or for one reply, it says how to divide it.
4. `_merging` joins the parts' values, and notes where they disagree.
5. `_reader` runs all of this, has the disagreements settled, and asks again for rows that were left out.
"""
