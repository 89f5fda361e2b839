"""Measures models on labelled examples: how often each field is right, and how far confidence can be relied on.

`_run` makes the calls. `_labels` checks the labels against the schema, and `_judging` compares each answer with its
label. `_fitting` fits a calibration to the verdicts, by a `_regression`, and `_promise` chooses its threshold.
`_ranking` has the statistics of confidence, `_report` the results, and `_tables` and `_page` show them.
`_review_page` lets a person check doubtful values, and `_label` holds what they have said.
"""
