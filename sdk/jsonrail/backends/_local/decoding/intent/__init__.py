"""Keeps the logit mask from turning what the model meant into something else that is valid.

All of this starts from the argmax token before the mask, which shows what the model wanted to write.
"""
